data { int N; vector[N] y; }
parameters { simplex[2] theta1; simplex[2] theta2; positive_ordered[2] mu; }
model {
  vector[2] from_first = log(theta1);
  vector[2] from_second = log(theta2);
  vector[2] belief = -0.5 * square(y[1] - mu);
  mu ~ normal([3, 10]', 1);
  for (t in 2:N)
    belief = log_sum_exp(belief[1] + from_first, belief[2] + from_second) - 0.5 * square(y[t] - mu);
  target += log_sum_exp(belief);
}

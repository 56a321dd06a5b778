data { int J; vector[J] y; vector[J] sigma; }
parameters { real mu; real<lower=0> tau; vector[J] shift; }
transformed parameters { vector[J] theta = mu + tau * shift; }
model {
  mu ~ normal(0, 5);
  tau ~ cauchy(0, 5);
  shift ~ std_normal();
  y ~ normal(theta, sigma);
}

functions {
  vector rates(real t, vector z, vector p) {
    return [z[1] * (p[1] - p[2] * z[2]), z[2] * (p[4] * z[1] - p[3])]';
  }
}
data { int N; array[N] real ts; vector[2] y_init; array[N] vector[2] y; }
// The offsets and multipliers start every sampler near the prior's medians, where Ebbtide starts.
parameters {
  vector<offset=log([1, 0.06, 1, 0.06]'), multiplier=0.1>[4] log_theta;
  vector<offset=log(10), multiplier=0.1>[2] log_z_init;
  vector<offset=-1, multiplier=0.1>[2] log_sigma;
}
transformed parameters {
  vector[4] theta = exp(log_theta);
  vector[2] z_init = exp(log_z_init);
  vector[2] sigma = exp(log_sigma);
}
model {
  array[N] vector[2] z = ode_rk45_tol(rates, z_init, 0, ts, 1e-6, 1e-6, 500, theta);
  theta ~ normal([1, 0.05, 1, 0.05]', [0.5, 0.05, 0.5, 0.05]');
  target += sum(log_theta);
  log_z_init ~ normal(log(10), 1);
  log_sigma ~ normal(-1, 1);
  y_init ~ lognormal(log_z_init, sigma);
  for (year in 1:N) y[year] ~ lognormal(log(z[year]), sigma);
}

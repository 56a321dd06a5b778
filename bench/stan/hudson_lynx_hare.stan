functions {
  vector rates(real t, vector z, vector p) {
    return [z[1] * (p[1] - p[2] * z[2]), z[2] * (p[4] * z[1] - p[3])]';
  }
}
data { int N; array[N] real ts; vector[2] y_init; array[N] vector[2] y; }
parameters { vector<lower=0>[4] theta; vector<lower=0>[2] z_init; vector<lower=0>[2] sigma; }
model {
  array[N] vector[2] z = ode_rk45_tol(rates, z_init, 0, ts, 1e-6, 1e-6, 500, theta);
  theta ~ normal([1, 0.05, 1, 0.05]', [0.5, 0.05, 0.5, 0.05]');
  z_init ~ lognormal(log(10), 1);
  sigma ~ lognormal(-1, 1);
  y_init ~ lognormal(log(z_init), sigma);
  for (year in 1:N) y[year] ~ lognormal(log(z[year]), sigma);
}

data { int K; int T; vector[T] y; }
transformed data {
  matrix[T - K, K] lagged;
  for (lag in 1:K) lagged[:, lag] = y[K + 1 - lag : T - lag];
  vector[T - K] later = y[K + 1 : T];
}
parameters { real alpha; vector[K] beta; real<lower=0> sigma; }
model {
  alpha ~ normal(0, 10);
  beta ~ normal(0, 10);
  sigma ~ cauchy(0, 2.5);
  later ~ normal_id_glm(lagged, alpha, beta, sigma);
}

// Random draws, which are those of qdp-core/src/base/random.rs.
#pragma once
#include "../args.cuh"

// SplitMix64.
INLINE u64 hash(u64 key, u64 counter) {
  u64 x = key + (counter + 1) * 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

INLINE double uniform(u64 key, u64 counter) { return double(hash(key, counter) >> 11) * 0x1p-53; }

INLINE u64 key_of_row(const Draws& draws, u64 row) {
  if (draws.row_seeds) return hash(hash(draws.row_seeds[2 * row], 2), draws.row_seeds[2 * row + 1]);
  return hash(hash(draws.seed, 2), draws.first_row + row);
}

// What Stirling's formula leaves out of log(k!).
INLINE double stirling_rest(double k) {
  double z = k + 1, rest = 0;
  for (; z < 16; z++) rest += (z + 0.5) * log1p(1 / z) - 1;
  return rest + (1.0 / 12 - (1.0 / 360 - 1.0 / 1260 / (z * z)) / (z * z)) / z;
}

INLINE double binomial_by_inversion(u64 key, double n, double p) {
  double left = uniform(key, 0), mass = exp(n * log1p(-p)), k = 0;
  const double odds = p / (1 - p);
  for (; left >= mass && mass > 0x1p-80 && k < n; k++) left -= mass, mass *= odds * (n - k) / (k + 1);
  return k;
}

INLINE double binomial_by_rejection(u64 key, double n, double p) {
  const double spread = sqrt(n * p * (1 - p)), odds = p / (1 - p), mode = floor((n + 1) * p);
  const double b = 1.15 + 2.53 * spread, a = -0.0873 + 0.0248 * b + 0.01 * p;
  for (u64 attempt = 0;; attempt += 2) {
    const double u = uniform(key, attempt) - 0.5, v = uniform(key, attempt + 1), margin = 0.5 - fabs(u);
    const double k = floor((2 * a / margin + b) * u + n * p + 0.5);
    if (k < 0 || k > n) continue;
    if (margin >= 0.07 && v <= 0.92 - 4.2 / b) return k;
    const double log_ratio = (mode + 0.5) * log((mode + 1) / (odds * (n - mode + 1))) +
                             (n + 1) * log1p((k - mode) / (n - k + 1)) + (k + 0.5) * log(odds * (n - k + 1) / (k + 1)) +
                             stirling_rest(mode) + stirling_rest(n - mode) - stirling_rest(k) - stirling_rest(n - k);
    if (log(v * (2.83 + 5.1 / b) * spread / (a / (margin * margin) + b)) <= log_ratio) return k;
  }
}

INLINE double binomial(u64 key, double trials, double chance) {
  if (isnan(trials + chance)) return not_a_number();
  const double p = fmax(fmin(chance, 1 - chance), 0.0);
  const double rarer = trials * p < 10 ? binomial_by_inversion(key, trials, p) : binomial_by_rejection(key, trials, p);
  return chance > 0.5 ? trials - rarer : rarer;
}

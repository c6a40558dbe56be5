//! Random numbers as hashes of counters, so that any thread can make any of them.

/// Output number `counter` of the SplitMix64 generator that starts at `key`. No two are equal.
pub(crate) fn hash(key: u64, counter: u64) -> u64 {
    let x = key.wrapping_add(counter.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

/// A number in [0, 1).
pub(crate) fn uniform(key: u64, counter: u64) -> f64 {
    (hash(key, counter) >> 11) as f64 / (1u64 << 53) as f64
}

/// The successes in a whole number of trials, in a time that does not grow with them. A chance that rounding has put
/// past 0 or 1 counts as that, and NaN gives NaN.
pub(crate) fn binomial(key: u64, trials: f64, chance: f64) -> f64 {
    if (trials + chance).is_nan() {
        return f64::NAN;
    }
    let p = chance.min(1.0 - chance).max(0.0);
    let rarer =
        if trials * p < 10.0 { binomial_by_inversion(key, trials, p) } else { binomial_by_rejection(key, trials, p) };
    if chance > 0.5 { trials - rarer } else { rarer }
}

fn binomial_by_inversion(key: u64, n: f64, p: f64) -> f64 {
    // Rounding may put the draw past the sum of all the masses.
    const LEAST_MASS: f64 = 1.0 / (1u128 << 80) as f64;
    let (mut left, mut mass, mut k, odds) = (uniform(key, 0), (n * (-p).ln_1p()).exp(), 0.0, p / (1.0 - p));
    while left >= mass && mass > LEAST_MASS && k < n {
        (left, mass, k) = (left - mass, mass * (odds * (n - k) / (k + 1.0)), k + 1.0);
    }
    k
}

/// Hörmann's transformed rejection with a squeeze (BTRS), which needs p ≤ 1/2 and np ≥ 10.
fn binomial_by_rejection(key: u64, n: f64, p: f64) -> f64 {
    let (spread, odds, mode) = ((n * p * (1.0 - p)).sqrt(), p / (1.0 - p), ((n + 1.0) * p).floor());
    let b = 1.15 + 2.53 * spread;
    let a = -0.0873 + 0.0248 * b + 0.01 * p;
    let log_ratio_to_mode = |k: f64| {
        (mode + 0.5) * ((mode + 1.0) / (odds * (n - mode + 1.0))).ln()
            + (n + 1.0) * ((k - mode) / (n - k + 1.0)).ln_1p()
            + (k + 0.5) * (odds * (n - k + 1.0) / (k + 1.0)).ln()
            + (stirling_rest(mode) + stirling_rest(n - mode) - stirling_rest(k) - stirling_rest(n - k))
    };
    let mut attempt = 0;
    loop {
        let (u, v) = (uniform(key, attempt) - 0.5, uniform(key, attempt + 1));
        let margin = 0.5 - u.abs();
        let k = ((2.0 * a / margin + b) * u + n * p + 0.5).floor();
        let is_squeezed = margin >= 0.07 && v <= 0.92 - 4.2 / b;
        let log_height = || (v * (2.83 + 5.1 / b) * spread / (a / (margin * margin) + b)).ln();
        if (0.0..=n).contains(&k) && (is_squeezed || log_height() <= log_ratio_to_mode(k)) {
            return k;
        }
        attempt += 2;
    }
}

/// What Stirling's formula leaves out of ln k!. The series is for large k, and a recurrence leads there.
fn stirling_rest(k: f64) -> f64 {
    let (mut z, mut rest) = (k + 1.0, 0.0);
    while z < 16.0 {
        (rest, z) = (rest + (z + 0.5) * z.recip().ln_1p() - 1.0, z + 1.0);
    }
    rest + (1.0 / 12.0 - (1.0 / 360.0 - 1.0 / 1260.0 / (z * z)) / (z * z)) / z
}

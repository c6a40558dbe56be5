//! Angles as wrapping 64-bit fractions of a turn, which add without rounding however many or large they are.

/// The bits of 1/2π that follow the point.
#[rustfmt::skip]
const TURNS_PER_RADIAN: [u64; 18] = [
    0x28be60db9391054a, 0x7f09d5f47d4d3770, 0x36d8a5664f10e410, 0x7f9458eaf7aef158,
    0x6dc91b8e909374b8, 0x01924bba82746487, 0x3f877ac72c4a69cf, 0xba208d7d4baed121,
    0x3a671c09ad17df90, 0x4e64758e60d4ce7d, 0x272117e2ef7e4a0e, 0xc7fe25fff7816603,
    0xfbcbc462d6829b47, 0xdb4d9fb3c9f2c26d, 0xd3d18fd9a797fa8b, 0x5d49eeb1faf97c5e,
    0xcf41ce7de294a4ba, 0x9afed7ec47e35742,
];

/// For each exponent of a float64, the 128-bit fraction of a turn that its mantissa's last place stands for.
static LAST_PLACE: [u128; 2048] = {
    const FIRST_WITH_A_BIT: usize = 1075 - 127;
    let (mut table, mut bit) = ([0; 2048], 0);
    while FIRST_WITH_A_BIT + bit < table.len() {
        let next = TURNS_PER_RADIAN[bit / 64] >> (63 - bit % 64) & 1;
        table[FIRST_WITH_A_BIT + bit] = table[FIRST_WITH_A_BIT + bit - 1] << 1 | next as u128;
        bit += 1;
    }
    table
};

/// Reduces any finite angle, to within 2^-64 of a turn.
#[inline(always)]
pub(crate) fn to_turns(radians: f64) -> u64 {
    let bits = radians.to_bits();
    let mantissa = bits & ((1 << 52) - 1) | 1 << 52;
    let turns = (LAST_PLACE[(bits >> 52 & 0x7ff) as usize].wrapping_mul(mantissa.into()) >> 64) as u64;
    let sign = (bits as i64 >> 63) as u64;
    (turns ^ sign).wrapping_sub(sign)
}

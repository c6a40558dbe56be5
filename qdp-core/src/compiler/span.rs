//! Linear algebra over GF(2), on vectors that are the bits of an integer.

/// Whether the two have an odd number of bits in common.
pub(crate) fn is_odd(a: u32, b: u32) -> bool {
    (a & b).count_ones() % 2 == 1
}

/// The xor of the vectors whose numbers are the bits of `choice`.
pub(crate) fn combine(vectors: &[u32], choice: u32) -> u32 {
    vectors.iter().enumerate().fold(0, |sum, (bit, vector)| sum ^ (vector * (choice >> bit & 1)))
}

/// A bit for each of the vectors: whether `mask` is odd on it.
pub(crate) fn parities(vectors: &[u32], mask: u32) -> u32 {
    vectors.iter().enumerate().map(|(bit, &vector)| u32::from(is_odd(vector, mask)) << bit).sum()
}

/// Every number that has no bits but those of `mask`, in order.
pub(crate) fn subsets(mask: usize) -> impl Iterator<Item = usize> + Clone {
    std::iter::successors(Some(0), move |subset: &usize| Some(subset.wrapping_sub(mask) & mask))
        .take(1 << mask.count_ones())
}

/// A subspace, as a basis in which each vector's highest bit is set in no other.
#[derive(Debug, Clone, Default)]
pub(crate) struct Span(Vec<u32>);

impl Span {
    pub fn of(vectors: impl Iterator<Item = u32>) -> Self {
        let mut span = Self::default();
        vectors.for_each(|vector| _ = span.insert(vector));
        span
    }

    pub fn dimension(&self) -> usize {
        self.0.len()
    }

    /// The basis, from the least vector up.
    pub fn sorted(&self) -> Vec<u32> {
        let mut basis = self.0.clone();
        basis.sort_unstable();
        basis
    }

    pub fn contains(&self, vector: u32) -> bool {
        self.reduce(vector) == 0
    }

    /// Returns whether the subspace grew.
    pub fn insert(&mut self, vector: u32) -> bool {
        let new = self.reduce(vector);
        if new != 0 {
            self.0.iter_mut().for_each(|old| *old = (*old).min(*old ^ new));
            self.0.push(new);
        }
        new != 0
    }

    pub fn is_orthogonal_to(&self, vector: u32) -> bool {
        vector == 0 || !self.0.iter().any(|&other| is_odd(other, vector))
    }

    /// The least vector that differs from this one by one of the subspace.
    pub fn reduce(&self, vector: u32) -> u32 {
        self.0.iter().fold(vector, |rest, other| rest.min(rest ^ other))
    }
}

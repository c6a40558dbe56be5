//! Where the tensors of a chain lie in a row. qdp-kernels/src/chains.rs says what they are.

use qdp_kernels::chains::Slice;
use serde::{Deserialize, Serialize};

use super::shapes::Shape;
use crate::array::check_room;
use crate::base::error::{Result, invalid};

/// That of a chain's text, which a program that torch has exported holds.
const VERSION: u32 = 1;
/// Each order of a derivative doubles the bonds, so the kernels take wider ones than a circuit may have.
const MOST_BITS: u8 = 10;
/// The kernels count a row's real numbers in 32 bits.
const MOST_LENGTH: usize = 1 << 30;
const GOLDEN_RATIO: f64 = 1.618033988749895;

/// The sites of a chain, from left to right. Their tensors fill a row, in any order.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Chain {
    version: u32,
    pub(crate) sites: Vec<Site>,
}

/// The place of a tensor in a row, and the bits of its three indices: its qubits, its left bond and its right bond.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Site(pub usize, pub [u8; 3]);

impl Site {
    /// The complex numbers in its tensor.
    pub(crate) fn size(self) -> usize {
        1 << self.1.iter().sum::<u8>()
    }

    /// The complex products that it takes for a pair of rows.
    pub(crate) fn products(self) -> usize {
        self.size() * ((1 << self.1[1]) + (1 << self.1[2]))
    }
}

impl Chain {
    /// It is checked when it is used.
    pub fn new(sites: Vec<Site>) -> Self {
        Self { version: VERSION, sites }
    }

    /// The chain whose sites are these members of these shapes, with these bits. It gives the shapes their scales.
    ///
    /// A scale makes up for the links that arrive as |+>. It also has a factor that the next site's undoes, so that sites
    /// which are alike are rounded differently, and their errors do not all have the same sign.
    pub(super) fn of_shapes(shapes: &mut [Shape], sites: &[([usize; 2], [u8; 3])]) -> Result<Self> {
        let sizes = shapes.iter().map(|shape| shape.count << shape.num_qubits);
        let starts: Vec<_> = sizes.scan(0, |end, size| Some(std::mem::replace(end, *end + size))).collect();
        let level = |cut: usize| 1.0 + (GOLDEN_RATIO * (cut % sites.len()) as f64).fract();
        let site_of = |(index, &([shape, member], bits)): (usize, &([usize; 2], [u8; 3]))| {
            shapes[shape].scales.push((f64::from(bits[2]) / 2.0).exp2() * level(index + 1) / level(index));
            Site(starts[shape] + (member << shapes[shape].num_qubits), bits)
        };
        let chain = Self::new(sites.iter().enumerate().map(site_of).collect());
        chain.check().map(|()| chain)
    }

    /// Reads what [`Self::to_text`] wrote, in this release or an earlier one.
    pub fn from_text(text: &str) -> Result<Self> {
        serde_json::from_str(text).map_err(|error| invalid!("invalid chain: {error}"))
    }

    /// A JSON object.
    pub fn to_text(&self) -> String {
        serde_json::to_string(self).expect("a chain has only numbers")
    }

    /// The complex numbers in a row.
    pub fn length(&self) -> usize {
        self.sites.iter().map(|site| site.size()).sum()
    }

    /// The chain with twice the bonds, and the columns that make a state in it, and those for the state's derivative.
    ///
    /// They are those of a row, then its tangent, then a zero. A slice A becomes [[A, dA], [0, A]]. The first site keeps
    /// the upper half of that, and the last the left half for the state, or the right half for its derivative.
    pub fn doubled(&self) -> Result<(Self, [Vec<i64>; 2])> {
        self.check()?;
        let (length, mut sites, mut columns) = (self.length(), Vec::new(), [Vec::new(), Vec::new()]);
        // Both lists are four times as long, and the caller copies them.
        check_room(256 * length)?;
        for (number, &Site(start, [qubits, left, right])) in self.sites.iter().enumerate() {
            let (is_first, is_last) = (number == 0, number + 1 == self.sites.len());
            let bits = [qubits, left + u8::from(!is_first), right + u8::from(!is_last)];
            let site = Site(columns[0].len(), bits);
            for (kind, columns) in columns.iter_mut().enumerate() {
                columns.extend((0..site.size()).map(|index| {
                    let (value, line) = (index >> (bits[1] + bits[2]), (index >> bits[2]) % (1 << bits[1]));
                    let place = index % (1 << bits[2]);
                    let own = start + (((value << left) + line % (1 << left)) << right) + place % (1 << right);
                    (match (line >> left, if is_last { kind } else { place >> right }) {
                        (0, 1) => own + length,
                        (1, 0) => 2 * length,
                        _ => own,
                    }) as i64
                }));
            }
            sites.push(site);
        }
        Ok((Self::new(sites), columns))
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.version > VERSION {
            return Err(invalid!("this chain has version {}, which a later QDP wrote: upgrade QDP", self.version));
        }
        if self.sites.iter().flat_map(|site| site.1).any(|bits| bits > MOST_BITS) || self.length() > MOST_LENGTH {
            return Err(invalid!(
                "a chain has bonds of at most {}, and 2^30 numbers, and each order of a derivative doubles its bonds",
                1 << MOST_BITS
            ));
        }
        let mut placed = self.sites.clone();
        placed.sort_unstable_by_key(|site| site.0);
        let end = placed.iter().try_fold(0, |end, site| (site.0 == end).then(|| end + site.size()));
        let last_bond =
            self.sites.iter().try_fold(0, |bond, &Site(_, [_, left, right])| (left == bond).then_some(right));
        match (end, last_bond) {
            (Some(1..), Some(0)) => Ok(()),
            _ => Err(invalid!("a chain's sites do not fit together")),
        }
    }

    /// The bits of its widest bond.
    pub fn bond_bits(&self) -> usize {
        self.sites.iter().map(|site| usize::from(site.1[2])).max().unwrap_or(0)
    }

    /// The entries of a pair's environments, before each site and after the last.
    pub(crate) fn environments(&self) -> usize {
        1 + self.sites.iter().map(|site| 1 << (2 * site.1[2])).sum::<usize>()
    }

    pub(crate) fn slices(&self) -> Vec<Slice> {
        let slices_of = |&Site(start, [qubits, left_bits, right_bits]): &Site| {
            (0..1usize << qubits).map(move |value| Slice {
                offset: (start + (value << (left_bits + right_bits))) as u32,
                left_bits,
                right_bits,
                is_first: (value == 0).into(),
                is_last: (value + 1 == 1 << qubits).into(),
            })
        };
        self.sites.iter().flat_map(slices_of).collect()
    }
}

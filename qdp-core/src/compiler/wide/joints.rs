//! Writes the steps that multiply the cones' results together, and those that take a gradient back to them.
//!
//! Factors are multiplied two at a time, so that a gradient divides by none. A derivative follows the product rule.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use qdp_kernels::parts::{ProductTerm, Spot, SpotArray, SumOfProducts};

use super::shapes::{Found, Shapes};
use crate::base::dtype::Precision;
use crate::base::error::{MahoutError, Result};
use crate::compiler::program::{Cones, Direction, Joint};
use crate::compiler::span::subsets;

const ONE: Spot = Spot { array: SpotArray::One, start: 0, stride: 0, item: 0 };

type Sum = (Spot, Vec<ProductTerm>);

pub(super) struct Joining<'a> {
    cones: &'a mut Cones,
    /// The set of all the tangents.
    all: usize,
    real_bytes: usize,
    /// Sums of products. Those of a layer read only earlier layers, and the last gives the words.
    layers: Vec<Vec<Sum>>,
}

/// A factor of a word, or a product of such, with its derivative along each set of the tangents.
struct Node {
    spots: Vec<Option<Spot>>,
    num_layers: usize,
}

fn gradient_by(spot: Spot) -> Spot {
    Spot { array: if spot.array == SpotArray::Results { SpotArray::Gradients } else { spot.array }, ..spot }
}

impl<'a> Joining<'a> {
    pub fn new(cones: &'a mut Cones, all: usize, precision: Precision) -> Self {
        Self { cones, all, real_bytes: precision.real_dtype().size(), layers: Vec::new() }
    }

    /// `spot` gives a factor's derivative along a set of the tangents, if that is worked out.
    pub fn add_words(&mut self, products: &[(f64, Vec<usize>)], spot: impl Fn(usize, usize) -> Option<Spot>) {
        let num_factors = products.iter().flat_map(|product| &product.1).max().map_or(0, |last| last + 1);
        let leaf = |factor| Node { spots: subsets(self.all).map(|set| spot(factor, set)).collect(), num_layers: 0 };
        let (mut nodes, mut pairs) = ((0..num_factors).map(leaf).collect::<Vec<_>>(), BTreeMap::new());
        let roots: Vec<_> = products.iter().map(|product| tree(&product.1, num_factors, &mut pairs)).collect();

        let stride = pairs.len() * (self.all + 1);
        let (start, mut items) = (self.cones.take(stride * self.real_bytes) as u32, 0..);
        let pairs: BTreeMap<_, _> = pairs.into_iter().map(|(pair, number)| (number, pair)).collect();
        for (left, right) in pairs.into_values() {
            let (left, right, mut spots) = (&nodes[left], &nodes[right], Vec::new());
            let layer = left.num_layers.max(right.num_layers);
            self.layers.resize(self.layers.len().max(layer + 1), Vec::new());
            for (set, item) in subsets(self.all).zip(&mut items) {
                let term = |own: usize| {
                    Some(ProductTerm { coefficient: 1.0, left: left.spots[own]?, right: right.spots[set ^ own]? })
                };
                let target = Spot { array: SpotArray::Results, start, stride: stride as u32, item };
                self.layers[layer].push((target, subsets(set).filter_map(term).collect()));
                spots.push(Some(target));
            }
            nodes.push(Node { spots, num_layers: layer + 1 });
        }
        let word = |((&(sign, _), root), item): ((&(f64, _), Option<usize>), u32)| {
            let left = root.map_or((self.all == 0).then_some(ONE), |root| nodes[root].spots[self.all]);
            let term = left.map(|left| ProductTerm { coefficient: sign as f32, left, right: ONE });
            (Spot { array: SpotArray::Outputs, item, ..ONE }, term.into_iter().collect())
        };
        let words = products.iter().zip(roots).zip(0..).map(word).collect();
        self.layers.push(words);
    }

    /// Probabilities or density matrices. `named` has the qubit or measured bit of each bit of an outcome.
    pub fn add_outcomes(
        &mut self,
        named: &[usize],
        shapes: &Shapes,
        is_complex: bool,
        spot: impl Fn(Found, usize) -> Option<Spot>,
    ) {
        // A factor has the bits of the whole index that are its own, and its derivatives.
        let leaf = |(found, own): &(Found, Vec<usize>)| {
            let mask: u32 = named.iter().enumerate().filter(|it| own.contains(it.1)).map(|it| 1 << it.0).sum();
            let spots: Vec<_> = subsets(self.all).map(|set| spot(*found, set)).collect();
            (if is_complex { mask | mask << named.len() } else { mask }, spots)
        };
        let (mut factors, mut steps) = (shapes.outcomes.iter().map(leaf).collect::<Vec<_>>(), Vec::new());
        loop {
            factors.sort_by_key(|factor| Reverse(factor.0.count_ones()));
            let right = if factors.len() > 1 { factors.pop() } else { None }.unwrap_or((0, vec![Some(ONE)]));
            let Some(left) = factors.pop() else { break };
            let (both, is_last, mut spots) = (left.0 | right.0, factors.is_empty(), Vec::new());
            let (stride, masks) =
                (1 << (both.count_ones() + u32::from(is_complex)), [left.0, right.0].map(|mask| packed(mask, both)));
            for set in subsets(self.all).filter(|&set| !is_last || set == self.all) {
                let (array, start) = match is_last {
                    true => (SpotArray::Outputs, 0),
                    false => (SpotArray::Results, self.cones.take(stride as usize * self.real_bytes) as u32),
                };
                let product = Spot { array, start, stride, item: 0 };
                let term = |own: usize| Some(([left.1[own]?, (*right.1.get(set ^ own)?)?, product], masks));
                steps.extend(subsets(set).filter_map(term));
                spots.push(Some(product));
            }
            factors.extend((!is_last).then_some((both, spots)));
        }
        let mut written = BTreeSet::new();
        let mut joint = |direction, spots: [Spot; 3], masks, target: Spot| Joint::Kronecker {
            direction,
            spots,
            masks,
            is_complex,
            adds: !written.insert(target),
        };
        let [forward, backward] = &mut self.cones.joints;
        forward.extend(steps.iter().map(|&(spots, masks)| joint(Direction::Forward, spots, masks, spots[2])));
        backward.extend(
            forward.iter().zip(&steps).filter(|it| it.1.0[2].array != SpotArray::Outputs).map(|it| it.0.clone()),
        );
        for &([left, right, product], [of_left, of_right]) in steps.iter().rev() {
            for (own, other, masks) in [(left, right, [of_left, of_right]), (right, left, [of_right, of_left])] {
                let spots = [gradient_by(own), other, gradient_by(product)];
                backward.extend((own != ONE).then(|| joint(Direction::Backward, spots, masks, spots[0])));
            }
        }
        self.cones.multiplies = shapes.outcomes.len() > 1;
    }

    /// `index_of` gives a shape's place among those that run. Returns the place of each of the cones' bits.
    pub fn add_samples(&mut self, named: &[usize], shapes: &Shapes, index_of: impl Fn(usize) -> usize) -> Vec<u32> {
        let (places, mut by_shape) =
            (named.iter().zip(0u32..).collect::<HashMap<_, _>>(), BTreeMap::<_, Vec<_>>::new());
        for (found, own) in &shapes.outcomes {
            by_shape.entry(index_of(found.shape)).or_default().extend(own.iter().map(|one| places[one]));
        }
        let mut all = Vec::new();
        for (shape, own) in by_shape {
            self.cones.joints[0].push(Joint::Interleave { shape, places: all.len()..all.len() + own.len() });
            all.extend(own);
        }
        self.cones.multiplies = shapes.outcomes.len() > 1;
        all
    }

    pub fn finish(mut self, has_spots: bool) -> Result<()> {
        if u32::try_from(self.cones.num_words).is_err() && has_spots {
            return Err(MahoutError::MemoryAllocation("the parts of one row's read-out need more than 32 GiB".into()));
        }
        let (layers, mut uses) = (std::mem::take(&mut self.layers), HashMap::<Spot, Vec<ProductTerm>>::new());
        for (target, term) in
            layers.iter().flatten().flat_map(|(target, terms)| terms.iter().map(move |term| (target, term)))
        {
            for (own, right) in [(term.left, term.right), (term.right, term.left)].into_iter().filter(|it| it.0 != ONE)
            {
                uses.entry(own).or_default().push(ProductTerm { left: gradient_by(*target), right, ..*term });
            }
        }
        let forward: Vec<_> = layers.iter().filter_map(|layer| self.add_layer(layer.iter().cloned())).collect();
        self.cones.joints[0].extend(forward.iter().cloned());
        self.cones.joints[1].extend(forward.into_iter().take(layers.len().saturating_sub(1)));
        self.cones.multiplies |= layers.len() > 1;

        // Each word that a cone measures gets a gradient, even if nothing uses it.
        let measuring = self.cones.shapes.iter().filter(|shape| shape.program.plan.readout.qubits().is_none());
        let leaves = measuring.flat_map(|shape| {
            let [start, stride] = [shape.start, shape.count * shape.width()].map(|number| number as u32);
            (0..stride).map(move |item| Spot { array: SpotArray::Results, start, stride, item })
        });
        let inner = layers.iter().rev().skip(1).map(|layer| layer.iter().map(|sum| sum.0).collect::<Vec<_>>());
        for spots in inner.chain([leaves.collect()]) {
            let joint = self
                .add_layer(spots.into_iter().map(|spot| (gradient_by(spot), uses.remove(&spot).unwrap_or_default())));
            self.cones.joints[1].extend(joint);
        }
        Ok(())
    }

    fn add_layer(&mut self, sums: impl Iterator<Item = Sum>) -> Option<Joint> {
        let (first, Cones { sums: all, terms, .. }) = (self.cones.sums.len(), &mut *self.cones);
        for (target, own) in sums {
            all.push(SumOfProducts { target, terms: [terms.len() as u32, (terms.len() + own.len()) as u32] });
            terms.extend(own);
        }
        (first < all.len()).then_some(Joint::Multiply(first..all.len()))
    }
}

/// The number of the node that is the product of these factors, which are in order. `pairs` numbers the products so
/// far, from `first` on. A list is split by the bits of its numbers, so that words share the products of the runs that
/// they share.
fn tree(factors: &[usize], first: usize, pairs: &mut BTreeMap<(usize, usize), usize>) -> Option<usize> {
    let [low, .., high] = *factors else { return factors.first().copied() };
    let bit = 1 << (low ^ high).ilog2();
    let (left, right) = factors.split_at(factors.partition_point(|factor| factor & bit == 0));
    let pair = (tree(left, first, pairs)?, tree(right, first, pairs)?);
    let next = first + pairs.len();
    Some(*pairs.entry(pair).or_insert(next))
}

/// The mask's bits among those of `all`, with the others squeezed out.
fn packed(mask: u32, all: u32) -> u32 {
    (0..u32::BITS).filter(|bit| all >> bit & 1 == 1).enumerate().map(|(place, bit)| (mask >> bit & 1) << place).sum()
}

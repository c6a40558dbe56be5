//! From the values of a circuit's expressions to each row's entries, and from sensitivities back to those values.

use std::array::from_fn;
use std::cell::Cell;

use qdp_kernels::circuit::{FactorKind, NONE};
use qdp_kernels::mixed::{Recipe, TransferFactor, Transfers};

use super::rows::for_each_row;
use crate::base::error::Result;
use crate::compiler::{Direction, MixedTables, Tables, plane_of};
use crate::cpu::circuit::heads::Sources;
use crate::cpu::circuit::lanes::Wide;

type Square<T> = [[T; 4]; 4];

#[inline(always)]
fn times<T: Wide>(left: impl Fn(usize, usize) -> T, right: &Square<T>) -> Square<T> {
    from_fn(|i| from_fn(|j| (1..4).fold(left(i, 0) * right[0][j], |sum, k| sum + left(i, k) * right[k][j])))
}

#[inline(always)]
fn turn<T: Wide>(matrix: &mut Square<T>, [from, to]: [usize; 2], cosine: T, sine: T) {
    let (a, b) = (matrix[from], matrix[to]);
    (matrix[from], matrix[to]) = (from_fn(|j| cosine * a[j] - sine * b[j]), from_fn(|j| sine * a[j] + cosine * b[j]));
}

#[inline(always)]
fn dot<T: Wide>(a: &[T; 4], b: &[T; 4]) -> T {
    (a[0] * b[0] + a[2] * b[2]) + (a[1] * b[1] + a[3] * b[3])
}

struct Row<'a, T> {
    tables: &'a MixedTables,
    constants: &'a [T],
    sources: Sources<'a>,
}

pub(super) fn row_cost(tables: &MixedTables) -> usize {
    16 * (tables.recipes.len() + tables.factors.len())
}

pub(super) unsafe fn run<T: Wide>(
    levels: &Tables,
    tables: &MixedTables,
    direction: Direction,
    args: &Transfers,
) -> Result<Option<usize>> {
    let work = |index: usize, entries: &[Cell<T>], sensitivities: &[Cell<T>]| {
        // SAFETY: the caller vouches for the addresses. The values are only read, and the rest is this row's own.
        let sources =
            unsafe { Sources::new(levels, [args.values, args.shared_values, args.uses, args.exports], index) };
        let row = Row { tables, constants: tables.constants(), sources };
        if direction == Direction::Forward {
            return tables.recipes.iter().fold(true, |is_good, recipe| row.follow(recipe, entries) & is_good);
        }
        for recipe in tables.recipes.iter().filter(|recipe| recipe.sensitivity != NONE) {
            row.carry_back(recipe, &sensitivities[recipe.sensitivity as usize..][..recipe.num_entries as usize]);
        }
        true
    };
    // SAFETY: the caller's promise is passed on.
    unsafe { for_each_row(&args.rows, row_cost(tables), work) }
}

impl<T: Wide> Row<'_, T> {
    #[inline(always)]
    fn value(&self, source: u32) -> f64 {
        self.sources.value(self.tables.sources[source as usize])
    }

    #[inline(always)]
    fn put_derivative(&self, source: u32, derivative: T) {
        self.sources.derivative(self.tables.sources[source as usize]).inspect(|target| target.set(derivative.into()));
    }

    #[inline(always)]
    fn matrix(&self, &TransferFactor { kind, first, .. }: &TransferFactor) -> Square<T> {
        match kind {
            FactorKind::Matrix => bytemuck::cast_slice(&self.constants[first as usize..][..16])[0],
            _ => from_fn(|i| from_fn(|j| T::of(self.value(first + (4 * i + j) as u32)))),
        }
    }

    #[inline(always)]
    fn cosine_and_sine(&self, factor: &TransferFactor) -> (T, T) {
        (T::of(self.value(factor.first)), T::of(self.value(factor.first + 1)))
    }

    #[inline(always)]
    fn product(&self, factors: &[TransferFactor]) -> Square<T> {
        let mut all = from_fn(|i| from_fn(|j| T::of(f64::from(i == j))));
        for factor in factors {
            match plane_of(factor.kind) {
                Some(plane) => {
                    let (cosine, sine) = self.cosine_and_sine(factor);
                    turn(&mut all, plane, cosine, sine);
                }
                None => {
                    let matrix = self.matrix(factor);
                    all = times(|i, k| matrix[i][k], &all);
                }
            }
        }
        all
    }

    fn factors(&self, recipe: &Recipe) -> &[TransferFactor] {
        &self.tables.factors[recipe.parts[0] as usize..recipe.parts[1] as usize]
    }

    /// Returns whether the row may still be good.
    fn follow(&self, recipe: &Recipe, entries: &[Cell<T>]) -> bool {
        match &entries[recipe.entry as usize..][..recipe.num_entries as usize] {
            [] => return self.value(recipe.parts[0]).is_finite(),
            [entry] => entry.set(T::of(self.value(recipe.parts[0]))),
            entries => {
                let product = self.product(self.factors(recipe));
                entries
                    .iter()
                    .zip(&product.as_flattened()[16 - entries.len()..])
                    .for_each(|(entry, &value)| entry.set(value));
            }
        }
        true
    }

    /// Goes back through the factors with the product so far, and with the gradient by that product.
    fn carry_back(&self, recipe: &Recipe, sums: &[Cell<T>]) {
        if let [sum] = sums {
            return self.put_derivative(recipe.parts[0], sum.get());
        }
        let (mut gradient, mut known, factors) = ([[T::zero(); 4]; 4], None, self.factors(recipe));
        gradient.as_flattened_mut()[16 - sums.len()..].iter_mut().zip(sums).for_each(|(entry, sum)| *entry = sum.get());
        for (at, factor) in factors.iter().enumerate().rev() {
            if let Some([from, to]) = plane_of(factor.kind) {
                let (product, (cosine, sine)) =
                    (known.get_or_insert_with(|| self.product(&factors[..=at])), self.cosine_and_sine(factor));
                let slope = dot(&gradient[to], &product[from]) - dot(&gradient[from], &product[to]);
                self.put_derivative(factor.first, T::of(factor.scale.into()) * slope);
                turn(&mut gradient, [from, to], cosine, -sine);
                turn(product, [from, to], cosine, -sine);
                continue;
            }
            // Only a turn can surely be undone, so past any other factor the product is made again.
            known = (factor.kind != FactorKind::Matrix).then(|| self.product(&factors[..at]));
            if let Some(product) = &known {
                (0..16).for_each(|entry| {
                    self.put_derivative(factor.first + entry as u32, dot(&gradient[entry / 4], &product[entry % 4]))
                });
            }
            let matrix = self.matrix(factor);
            gradient = times(|i, k| matrix[k][i], &gradient);
        }
    }
}

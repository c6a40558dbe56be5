//! One stage of a pass. Its ops' entries are gathered into lanes once, and then applied to each window in turn.

use pulp::Simd;
use qdp_kernels::circuit::{NONE, WINDOW, WINDOW_BITS};
use qdp_kernels::mixed::TransferKind::*;
use qdp_kernels::mixed::{MOST_WINDOWS_BITS, ScaleTerm, TermKind, TransferOp, TransferStage};

use super::group::{Group, Tiles};
use super::window::{Window, blend, cnot, differentiate, each_in_window, inverse, map, reciprocal, value_of};
use crate::compiler::combine;
use crate::cpu::circuit::lanes::{Lanes, Wide};
use crate::cpu::simd::vectorised;

/// An op, with what it needs in each lane.
struct Ready<'a, T: Wide, S: Simd> {
    op: &'a TransferOp,
    /// Its own and its inverse's. A 4 x 4 matrix has all 16 places, even if it is affine.
    entries: [Window<T, S>; 2],
    /// If it has controls outside the tile, this is 1 in the lanes that meet them, and otherwise 0.
    lanes: Option<Lanes<T, S>>,
    /// A scaling's terms, each with its entry and its factor from the bits outside the tile.
    terms: Vec<(&'a ScaleTerm, [Lanes<T, S>; 2])>,
}

pub(super) struct Staged<'a, T: Wide, S: Simd> {
    group: &'a Group<'a, T, S>,
    /// The bits of an address that the tile spans.
    tile: u32,
    ops: Vec<Ready<'a, T, S>>,
    /// For each op, those of a matrix's 16 places, or those of its terms.
    sums: Vec<Vec<Lanes<T, S>>>,
    /// The values of a tile.
    len: usize,
    /// For each value of a window, its step in bytes and in address.
    bytes: [usize; WINDOW],
    steps: [u32; WINDOW],
}

impl<'a, T: Wide, S: Simd> Staged<'a, T, S> {
    pub fn new(group: &'a Group<'a, T, S>) -> Self {
        let tile = group.args.basis[..group.args.tile_bits as usize].iter().sum();
        Self {
            group,
            tile,
            ops: Vec::new(),
            sums: Vec::new(),
            len: 1 << group.args.tile_bits,
            bytes: [0; WINDOW],
            steps: [0; WINDOW],
        }
    }

    pub fn run(&mut self, stage: &TransferStage, state: &mut Tiles<T, S>) {
        self.gather(stage, false);
        let this = &*self;
        match stage.is_dense {
            0 if this.is_plain(stage) => vectorised!(@with this.group.simd, this.run_windows::<true>(stage, state)),
            0 => vectorised!(@with this.group.simd, this.run_windows::<false>(stage, state)),
            _ => {
                this.for_saved(state, |saved, value| saved.set(*value));
                this.apply_dense(stage, 0, state);
            }
        }
    }

    pub fn undo(&mut self, stage: &TransferStage, state: &mut Tiles<T, S>, adjoint: &mut Tiles<T, S>) {
        self.gather(stage, true);
        if stage.is_dense != 0 {
            self.for_saved(state, |saved, value| *value = saved.get());
            if self.ops[0].op.slot == NONE {
                self.apply_dense(stage, 1, state);
            }
            return self.apply_dense(stage, 2, adjoint);
        }
        let (mut all, this) = (std::mem::take(&mut self.sums), &*self);
        all.resize(all.len().max(this.ops.len()), Vec::new());
        for (sums, ready) in all.iter_mut().zip(&this.ops) {
            sums.clear();
            sums.resize(WINDOW.max(ready.terms.len()), Lanes::zero(this.group.simd));
        }
        let sums = &mut all[..];
        match this.is_plain(stage) {
            true => vectorised!(@with this.group.simd, this.undo_windows::<true>(stage, state, adjoint, sums)),
            false => vectorised!(@with this.group.simd, this.undo_windows::<false>(stage, state, adjoint, sums)),
        }
        for (sums, Ready { op, terms, .. }) in all.iter().zip(&this.ops).filter(|pair| pair.1.op.sensitivity != NONE) {
            let sums = if op.kind == Scale {
                &sums[..terms.len()]
            } else {
                &sums[if op.kind <= AffineHigh { 4 } else { 0 }..]
            };
            for (number, lane) in this.group.lanes[..this.group.live].iter().enumerate() {
                let targets =
                    &lane.sums[(op.sensitivity - this.group.args.rows.first_sensitivity) as usize..][..sums.len()];
                targets.iter().zip(sums).for_each(|(target, sum)| target.set(sum.lane(number)));
            }
        }
        self.sums = all;
    }

    fn is_plain(&self, stage: &TransferStage) -> bool {
        stage.partner == 0 && self.ops.iter().all(|ready| ready.op.is_plain())
    }

    fn gather(&mut self, stage: &TransferStage, goes_back: bool) {
        let units = stage.address_bits.map(|bit| 1 << bit);
        self.steps = std::array::from_fn(|i| combine(&units[..WINDOW_BITS], i as u32));
        self.bytes = std::array::from_fn(|i| {
            combine(&stage.directions.map(u32::from), i as u32) as usize % self.len * size_of::<T::Vector<S>>()
        });
        self.ops.clear();
        for op in &self.group.tables.ops[stage.ops[0] as usize..stage.ops[1] as usize] {
            let this = &mut *self;
            vectorised!(@with this.group.simd, this.gather_op(op, goes_back));
        }
    }

    #[inline(always)]
    fn entry(&self, op: &TransferOp, index: usize) -> Lanes<T, S> {
        let (Group { simd, lanes, tables, .. }, index) = (self.group, op.entry as usize + index);
        if op.is_constant != 0 {
            let value = tables.constants::<T>()[index];
            return Lanes::from_fn(*simd, |_| value);
        }
        Lanes::from_fn(*simd, |lane| lanes[lane].entries[index].get())
    }

    #[inline(always)]
    fn gather_op(&mut self, op: &'a TransferOp, goes_back: bool) {
        let (Group { simd, lanes, tables, .. }, outer) = (self.group, op.control_mask & !self.tile);
        let meets = |lane: usize| T::of(f64::from(lanes[lane].first_address & outer == op.control_value & outer));
        let (entries, terms) = ([[Lanes::zero(*simd); WINDOW]; 2], Vec::new());
        let mut ready = Ready { op, entries, lanes: (outer != 0).then(|| Lanes::from_fn(*simd, meets)), terms };
        let places = match op.kind {
            AffineLow | AffineHigh => 4..WINDOW,
            CnotLow | CnotHigh | Depolarize => 0..1,
            Diagonal | MatrixLow | MatrixHigh => 0..WINDOW,
            Scale | DenseOnTwo | DenseOnThree => 0..0,
        };
        let has_inverse = goes_back && op.is_constant != 0 && op.kind > AffineHigh;
        for (index, place) in places.clone().enumerate() {
            ready.entries[0][place] = self.entry(op, index);
            if has_inverse {
                ready.entries[1][place] = self.entry(op, places.len() + index);
            }
        }
        if goes_back && op.kind <= AffineHigh {
            ready.entries[1] = inverse(&ready.entries[0]);
        }
        for (index, term) in tables.terms_of(op).iter().enumerate() {
            let of_lane = |lane: usize| match term.kind {
                TermKind::PowerOfI => T::one(),
                _ => value_of(term, lanes[lane].first_address),
            };
            ready.terms.push((term, [self.entry(op, index), Lanes::from_fn(*simd, of_lane)]));
        }
        self.ops.push(ready);
    }

    #[inline(always)]
    fn windows(&self, stage: &TransferStage) -> impl Iterator<Item = (usize, u32)> {
        (0..1 << (self.group.args.tile_bits as usize - WINDOW_BITS))
            .map(|window| (window, u32::from(stage.bases[0][window % 32] ^ stage.bases[1][window / 32 % 32])))
    }

    /// The address of a window in its tile.
    #[inline(always)]
    fn address(stage: &TransferStage, window: usize) -> u32 {
        stage.address_bits[WINDOW_BITS..][..MOST_WINDOWS_BITS]
            .iter()
            .enumerate()
            .map(|(at, bit)| (window as u32 >> at & 1) << bit)
            .sum()
    }

    #[inline(always)]
    fn passes(&self, op: &TransferOp, address: u32) -> bool {
        (address ^ op.control_value) & op.control_mask & self.tile == 0
    }

    #[inline(always)]
    fn load(&self, tiles: &Tiles<T, S>, first: u32) -> Window<T, S> {
        let (mut values, first) = ([Lanes::zero(self.group.simd); WINDOW], self.first_byte(tiles, first));
        // SAFETY: see `first_byte`.
        each_in_window!(i => values[i].1 = unsafe { tiles.as_ptr().byte_add(first ^ self.bytes[i]).read() });
        values
    }

    #[inline(always)]
    fn store(&self, values: &Window<T, S>, tiles: &mut Tiles<T, S>, first: u32) {
        let first = self.first_byte(tiles, first);
        // SAFETY: see `first_byte`.
        each_in_window!(i => unsafe { tiles.as_mut_ptr().byte_add(first ^ self.bytes[i]).write(values[i].1) })
    }

    /// This and each of `bytes` is a multiple of a vector's size below that of the tiles, which is a power of two. So
    /// their xor is too.
    #[inline(always)]
    fn first_byte(&self, tiles: &Tiles<T, S>, first: u32) -> usize {
        assert!(tiles.len() == self.len && (first as usize) < self.len);
        first as usize * size_of::<T::Vector<S>>()
    }

    /// Adds `sign` times the values to a window, in the lanes that the op acts on.
    #[inline(always)]
    fn add(&self, ready: &Ready<T, S>, sign: T, values: &Window<T, S>, tiles: &mut Tiles<T, S>, first: u32) {
        let sign = Lanes::from_fn(self.group.simd, |_| sign);
        let (factor, mut sums) =
            (if let Some(lanes) = ready.lanes { lanes * sign } else { sign }, self.load(tiles, first));
        for (sum, value) in sums.iter_mut().zip(values) {
            *sum = value.mul_add(factor, *sum);
        }
        self.store(&sums, tiles, first);
    }

    #[inline(always)]
    fn run_windows<const PLAIN: bool>(&self, stage: &TransferStage, state: &mut Tiles<T, S>) {
        let partner = if PLAIN { 0 } else { stage.partner };
        for (window, first) in self.windows(stage) {
            let address = if PLAIN { 0 } else { Self::address(stage, window) };
            if partner != 0 && !self.passes(self.ops[0].op, address) {
                continue;
            }
            let mut values = self.load(state, first ^ partner);
            for ready in &self.ops {
                if !PLAIN && ready.op.slot != NONE && self.group.args.saved != 0 {
                    self.group.saved(ready.op.slot)[window * WINDOW..]
                        .iter()
                        .zip(&values)
                        .for_each(|(saved, value)| saved.set(value.1));
                }
                if PLAIN || self.passes(ready.op, address) {
                    self.apply_in_lanes::<PLAIN, false>(ready, 0, address, &mut values);
                }
            }
            if partner == 0 {
                self.store(&values, state, first)
            } else {
                self.add(&self.ops[0], T::one(), &values, state, first)
            }
        }
    }

    #[inline(always)]
    fn undo_windows<const PLAIN: bool>(
        &self,
        stage: &TransferStage,
        state: &mut Tiles<T, S>,
        adjoints: &mut Tiles<T, S>,
        sums: &mut [Vec<Lanes<T, S>>],
    ) {
        let partner = if PLAIN { 0 } else { stage.partner };
        for (window, first) in self.windows(stage) {
            let address = if PLAIN { 0 } else { Self::address(stage, window) };
            if partner != 0 && !self.passes(self.ops[0].op, address) {
                continue;
            }
            let (mut values, mut adjoint) = (self.load(state, first ^ partner), self.load(adjoints, first));
            for (ready, sums) in self.ops.iter().zip(&mut *sums).rev() {
                let (is_saved, acts) = (!PLAIN && ready.op.slot != NONE, PLAIN || self.passes(ready.op, address));
                if is_saved {
                    values
                        .iter_mut()
                        .zip(&self.group.saved(ready.op.slot)[window * WINDOW..])
                        .for_each(|(value, saved)| value.1 = saved.get());
                } else if acts && partner == 0 {
                    self.apply_in_lanes::<PLAIN, false>(ready, 1, address, &mut values);
                }
                if acts && ready.op.sensitivity != NONE {
                    self.add_sums::<PLAIN>(ready, address, &values, adjoint, sums);
                }
                if acts {
                    self.apply_in_lanes::<PLAIN, true>(ready, 0, address, &mut adjoint);
                }
            }
            if partner == 0 {
                self.store(&values, state, first);
                self.store(&adjoint, adjoints, first);
            } else {
                self.add(&self.ops[0], T::one(), &adjoint, adjoints, first ^ partner);
                self.apply::<PLAIN, false>(&self.ops[0], 0, address, &mut values);
                self.add(&self.ops[0], -T::one(), &values, state, first);
            }
        }
    }

    #[inline(always)]
    fn apply_in_lanes<const PLAIN: bool, const TRANSPOSED: bool>(
        &self,
        ready: &Ready<T, S>,
        which: usize,
        address: u32,
        values: &mut Window<T, S>,
    ) {
        if PLAIN {
            return self.apply::<PLAIN, TRANSPOSED>(ready, which, address, values);
        }
        let mut new = *values;
        self.apply::<PLAIN, TRANSPOSED>(ready, which, address, &mut new);
        if let Some(lanes) = ready.lanes { blend(lanes, &new, values) } else { *values = new }
    }

    /// Applies an op or, if `which` is 1, its inverse.
    #[inline(always)]
    fn apply<const PLAIN: bool, const TRANSPOSED: bool>(
        &self,
        ready: &Ready<T, S>,
        which: usize,
        address: u32,
        values: &mut Window<T, S>,
    ) {
        let entries = &ready.entries[which];
        match ready.op.kind {
            AffineLow => map::<T, S, false, true, TRANSPOSED>(entries, values),
            AffineHigh => map::<T, S, true, true, TRANSPOSED>(entries, values),
            CnotLow => cnot::<T, S, false>(entries[0], values),
            CnotHigh => cnot::<T, S, true>(entries[0], values),
            Depolarize => each_in_window!(i => if i > 0 { values[i] = values[i] * entries[0] }),
            MatrixLow if !PLAIN => map::<T, S, false, false, TRANSPOSED>(entries, values),
            MatrixHigh if !PLAIN => map::<T, S, true, false, TRANSPOSED>(entries, values),
            Scale if !PLAIN => {
                for (value, step) in values.iter_mut().zip(&self.steps) {
                    let mut factor = Lanes::zero(self.group.simd);
                    for &(term, [entry, outer]) in &ready.terms {
                        factor = (entry * outer).mul_add(self.inner(term, address | step), factor);
                    }
                    *value = *value * if which == 0 { factor } else { reciprocal(factor) };
                }
            }
            _ => each_in_window!(i => values[i] = values[i] * entries[i]),
        }
    }

    /// A term's factor from the bits in the tile. A power of i is no product, so all of it is found here.
    #[inline(always)]
    fn inner(&self, term: &ScaleTerm, address: u32) -> Lanes<T, S> {
        if term.kind == TermKind::PowerOfI && term.mask & !self.tile != 0 {
            return Lanes::from_fn(self.group.simd, |lane| {
                value_of(term, self.group.lanes[lane].first_address | address)
            });
        }
        let value = value_of(term, address);
        Lanes::from_fn(self.group.simd, |_| value)
    }

    #[inline(always)]
    fn add_sums<const PLAIN: bool>(
        &self,
        ready: &Ready<T, S>,
        address: u32,
        values: &Window<T, S>,
        mut adjoint: Window<T, S>,
        sums: &mut [Lanes<T, S>],
    ) {
        if let Some(lanes) = ready.lanes.filter(|_| !PLAIN) {
            for value in &mut adjoint {
                *value = *value * lanes;
            }
        }
        let Some(of_matrix) = sums.first_chunk_mut() else { return };
        match ready.op.kind {
            AffineLow => differentiate::<T, S, false, true>(values, &adjoint, of_matrix),
            AffineHigh => differentiate::<T, S, true, true>(values, &adjoint, of_matrix),
            _ if PLAIN => {}
            MatrixLow => differentiate::<T, S, false, false>(values, &adjoint, of_matrix),
            MatrixHigh => differentiate::<T, S, true, false>(values, &adjoint, of_matrix),
            _ => {
                for (sum, &(term, [_, outer])) in sums.iter_mut().zip(&ready.terms) {
                    let mut own = Lanes::zero(self.group.simd);
                    for (i, step) in self.steps.iter().enumerate() {
                        own = (values[i] * adjoint[i]).mul_add(self.inner(term, address | step), own);
                    }
                    *sum = own.mul_add(outer, *sum);
                }
            }
        }
    }

    /// Visits each value with its copy in a dense op's slot, if it has one that is in use.
    fn for_saved(&self, state: &mut Tiles<T, S>, visit: impl Fn(&std::cell::Cell<T::Vector<S>>, &mut T::Vector<S>)) {
        if self.ops[0].op.slot != NONE && self.group.args.saved != 0 {
            self.group.saved(self.ops[0].op.slot).iter().zip(state).for_each(|(saved, value)| visit(saved, value));
        }
    }

    /// Applies a dense op's matrix with this number. The windows of a third digit follow each other.
    fn apply_dense(&self, stage: &TransferStage, which: usize, tiles: &mut Tiles<T, S>) {
        let (ready, simd) = (&self.ops[0], self.group.simd);
        let parts = if ready.op.kind == DenseOnTwo { 1 } else { 4 };
        let size = parts * WINDOW;
        let matrix =
            &self.group.tables.constants::<T>()[ready.op.entry as usize + which * size * size..][..size * size];
        vectorised!(@with simd, {
            let mut old = [[Lanes::zero(simd); WINDOW]; 4];
            let passes = |window: &(usize, u32)| self.passes(ready.op, Self::address(stage, window.0));
            for (window, first) in self.windows(stage).filter(passes) {
                let (own, mut sums) = (window % parts, [Lanes::zero(simd); WINDOW]);
                for (part, old) in old[..if own == 0 { parts } else { 0 }].iter_mut().enumerate() {
                    *old = self.load(tiles, first ^ u32::from(stage.bases[0][part]));
                }
                for (column, &value) in old[..parts].as_flattened().iter().enumerate() {
                    for (sum, &entry) in sums.iter_mut().zip(&matrix[column * size + own * WINDOW..][..WINDOW]) {
                        *sum = Lanes::from_fn(simd, |_| entry).mul_add(value, *sum);
                    }
                }
                let mut values = old[own];
                if let Some(lanes) = ready.lanes { blend(lanes, &sums, &mut values) } else { values = sums }
                self.store(&values, tiles, first);
            }
        })
    }
}

//! Chooses how each part is held, and where a chain is cut into sites.
//!
//! The qubits between two cuts make one site, whatever gates join them. So a cut is left out where its bond would be
//! wider than the qubits on one side can fill, or just costly.

use std::fmt::{self, Display, Formatter};

use qdp_kernels::readout::MAX_MATRIX_QUBITS;

use super::costs::Job;
use super::links::{Lending, Moves};
use super::split::{Part, Parts};
use crate::array::MAX_QUBITS;
use crate::base::error::{MahoutError, Result, invalid};
use crate::base::interrupt;
use crate::base::numbers::with_commas;
use crate::compiler::ir::{Form, Gate, Listed, require};
use crate::compiler::wide::wiring::Wiring;

const MOST_BOND_BITS: usize = 6;
/// The first site must reach to where the widest bond is of use.
const MOST_SITE_QUBITS: usize = MOST_BOND_BITS + 1;

pub(super) struct Cuts {
    pub parts: Vec<Held>,
    pub time: f64,
}

pub(super) enum Held {
    Whole,
    Chain(Sites),
}

pub(super) struct Sites {
    /// The bits of each site's indices: its qubits, its left bond and its right bond.
    bits: Vec<[u8; 3]>,
    lending: Lending,
}

pub(super) fn run(wiring: &Wiring, parts: &Parts, job: &Job) -> Result<Cuts> {
    let mut cuts = Cuts { parts: Vec::new(), time: 0.0 };
    for part in &parts.all {
        interrupt::check()?;
        let (n, most) = (part.qubits.len(), if part.is_mixed { MAX_MATRIX_QUBITS } else { MAX_QUBITS });
        let whole = (n <= most).then(|| (job.of_states(n, part.gates.len() as f64, part.is_mixed), Held::Whole));
        let chain = if part.is_mixed { Err(too_mixed(n)) } else { as_chain(wiring, parts, part, job) };
        // All the parts share the calls of a chain, which has a shape for each end and one between.
        let calls = |sites: &Sites| job.of_calls(1 + sites.bits.len().min(3)) / parts.all.len() as f64;
        let (time, held) = match (chain, whole) {
            (Ok((time, sites)), Some(whole)) if whole.0 <= time + calls(&sites) => whole,
            (Ok((time, sites)), _) => (time, Held::Chain(sites)),
            (Err(refusal), whole) => whole.ok_or(refusal)?,
        };
        cuts.parts.push(held);
        cuts.time += time;
    }
    Ok(cuts)
}

pub(super) fn too_mixed(num_qubits: usize) -> MahoutError {
    invalid!(
        "a circuit with channels is compared by its density matrices, so each independent part may have \
         {MAX_MATRIX_QUBITS} qubits, got {}",
        with_commas(num_qubits)
    )
}

fn as_chain(wiring: &Wiring, parts: &Parts, part: &Part, job: &Job) -> Result<(f64, Sites)> {
    let (n, gates) = (part.qubits.len(), part.gates.len() as f64);
    if n <= 2 {
        let bits = [n as u8, 0, 0];
        return Ok((job.of_site(bits, gates, 0), Sites { bits: vec![bits], lending: Lending::Rightward }));
    }
    let moves = Moves::new(wiring, parts, part);
    let needed = |bonds: &[usize], cut: usize| bonds[cut].min(cut).min(n - cut);
    let work = |bonds: &[usize]| (0..n).map(|cut| 8f64.powi(needed(bonds, cut).min(100) as i32)).sum::<f64>();
    let all = Lending::ALL.map(|lending| (moves.bond_bits(lending), lending));
    let (bonds, lending) = all.into_iter().min_by(|a, b| work(&a.0).total_cmp(&work(&b.0))).expect("there are four");
    let is_allowed = |cut: usize| bonds[cut] <= needed(&bonds, cut).min(MOST_BOND_BITS);
    let widest = (0..n).filter(|&cut| is_allowed(cut)).map(|cut| bonds[cut]).max().unwrap_or(0) as u8;

    // For each cut, the least time of the sites before it, and the last of those.
    let mut best = vec![Some((0.0, [0; 3]))];
    for end in 1..=n {
        let ending = (1..=end.min(MOST_SITE_QUBITS)).filter(|_| is_allowed(end)).filter_map(|size| {
            let (before, bits) = (best[end - size]?.0, [size, bonds[end - size], bonds[end]].map(|bits| bits as u8));
            Some((before + job.of_site(bits, gates * size as f64 / n as f64, widest), bits))
        });
        best.push(ending.min_by(|a, b| a.0.total_cmp(&b.0)));
    }
    let Some((time, _)) = best[n] else {
        // The widest cut among those that no site can span.
        let reached = best.iter().rposition(Option::is_some).unwrap_or(0);
        let cut = (reached + 1..n).rev().max_by_key(|&cut| needed(&bonds, cut)).unwrap_or(1);
        let ([left, right], bits) = ([cut - 1, cut].map(|place| part.qubits[place]), needed(&bonds, cut));
        return Err(invalid!(
            "the gates across the cut between the qubits {left} and {right} need a bond of {}, and the limit is {}: their \
             part has {} qubits, which is also past the {MAX_QUBITS} of a whole state",
            if bits <= 16 { with_commas(1 << bits) } else { format!("2^{bits}") },
            1 << MOST_BOND_BITS,
            with_commas(n)
        ));
    };
    let ends = std::iter::successors(Some(n), |&end| best[end].map(|(_, bits)| end - usize::from(bits[0])));
    let mut bits: Vec<_> = ends.take_while(|&end| end > 0).filter_map(|end| Some(best[end]?.1)).collect();
    bits.reverse();
    Ok((time, Sites { bits, lending }))
}

impl Sites {
    pub fn bond_bits(&self) -> u8 {
        self.bits.iter().map(|bits| bits[2]).max().unwrap_or(0)
    }

    /// The bits of each site, and the gates whose state is its tensor.
    pub fn circuits(&self, wiring: &Wiring, parts: &Parts, part: &Part) -> Vec<([u8; 3], Vec<Gate>)> {
        match self.bits[..] {
            [bits] => vec![(bits, parts.gates_of(part, wiring))],
            _ => Moves::new(wiring, parts, part).circuits(self.lending, self.bits.iter().map(|bits| bits[0].into())),
        }
    }
}

impl Form for Cuts {
    fn verify(&self) -> std::result::Result<(), &'static str> {
        let fits = |held: &Held| matches!(held, Held::Chain(sites) if usize::from(sites.bond_bits()) > MOST_BOND_BITS);
        require(!self.parts.iter().any(fits), "a bond is past the limit")
    }
}

impl Display for Cuts {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.parts.iter().enumerate().try_for_each(|(index, held)| {
            let Held::Chain(Sites { bits, .. }) = held else { return writeln!(f, "part {index}: whole") };
            let (qubits, bonds) = (bits.iter().map(|bits| bits[0]), bits.iter().map(|bits| 1 << bits[2]));
            writeln!(f, "part {index}: sites of {} qubits, with the bonds {}", Listed(qubits, " "), Listed(bonds, " "))
        })
    }
}

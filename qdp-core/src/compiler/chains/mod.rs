//! Plans a matrix of fidelities. A fidelity is the product of those of a circuit's independent parts, and each part is
//! held as a state, a density matrix or a chain of tensors.
//!
//! The tensor of a chain's site is the state of a small circuit, which has a qubit for each bit of its two bonds. So
//! ordinary programs make all that stands for a row, with its derivatives, and only the overlaps need kernels of their own.

mod chain;
mod costs;
mod cuts;
mod links;
mod shapes;
mod split;

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use num_complex::Complex64;
use qdp_kernels::readout::MAX_MATRIX_QUBITS;

pub use self::chain::{Chain, Site};
pub use self::costs::Job;
use self::cuts::{Cuts, Held};
pub use self::shapes::Shape;
use self::shapes::{Inputs, Shapes};
use super::ir::{Circuit, Encoding, Form, Gate, MAX_CIRCUIT_QUBITS, Plan, Value, require};
use super::passes::Passes;
use super::wide::gadgets;
use super::wide::wiring::Wiring;
use crate::array::MAX_QUBITS;
use crate::base::error::{MahoutError, Result, invalid, option};
use crate::base::estimate::Estimate;
use crate::base::interrupt;
use crate::base::numbers::{counted, with_commas};
use crate::starts::{Product, Start};

/// The least that the fidelities of an encoding's rows depend on.
#[derive(Debug)]
pub enum Structure {
    /// The row itself and then this, up to the state's size, over the norm.
    Dense(Complex64),
    /// A basis state, which differs for rows that differ.
    Basis,
    /// The whole state or, with channels, the whole density matrix.
    Whole,
    /// Less than that.
    Factors(Factors),
}

/// Fidelities that are multiplied. Their circuits read *inputs*: a row's values, then the weights, then the constants.
#[derive(Debug)]
pub struct Factors {
    /// With none, every fidelity is 1.
    pub all: Vec<Factor>,
    /// The numbers in which the members of a shape differ.
    pub constants: Vec<f64>,
    /// The encoding as a circuit. Running it names what is wrong with a bad row.
    pub circuit: Encoding,
    /// Whether the factors' own circuits refuse every row that it refuses.
    pub checks_rows: bool,
    num_inputs: usize,
}

/// Some of a circuit's parts.
#[derive(Debug)]
pub enum Factor {
    /// Pure parts of one shape.
    States(Shape),
    /// Parts of one shape that have channels.
    Densities(Shape),
    /// Parts that have the same widest bond, end to end. A row holds the scaled states of each shape's members in turn.
    Chain(Chain, Vec<Shape>),
}

impl Structure {
    /// Chooses the quickest way to the fidelities of rows of `width` values, and says how long it takes for rows and
    /// a matrix on the host. `observer` is shown each pass's form.
    pub fn of(
        encoding: &Encoding,
        num_qubits: usize,
        width: usize,
        job: &Job,
        observer: &mut dyn FnMut(&str, &dyn Display),
    ) -> Result<(Self, Estimate)> {
        let plan = plan_of(encoding, num_qubits, width)?;
        let timed = |structure, time| (structure, job.estimate(time, 1, width));
        let is_mixed = plan.circuit.as_ref().is_some_and(|circuit| circuit.first_channel().is_some());
        let fits = num_qubits <= if is_mixed { MAX_MATRIX_QUBITS } else { MAX_QUBITS };
        let whole = if fits { job.of_whole(&plan, is_mixed) } else { f64::INFINITY };
        let circuit = match (&plan.start, &plan.circuit) {
            (Start::Dense(dense), None) => {
                // A real number is half an amplitude.
                let bits = width.div_ceil(2).next_power_of_two().ilog2() as usize;
                return Ok(timed(Self::Dense(dense.pad), job.of_states(bits, 0.0, false)));
            }
            (Start::Product(Product::Bits | Product::Index), None) => {
                return Ok(timed(Self::Basis, job.of_states(0, 0.0, false)));
            }
            (Start::Dense(_), _) if fits => return Ok(timed(Self::Whole, whole)),
            (Start::Dense(_), _) => return Err(cuts::too_mixed(num_qubits)),
            _ if whole <= job.of_calls(2) => return Ok(timed(Self::Whole, whole)),
            (_, Some(_)) => encoding.clone(),
            (_, None) => Circuit::new(num_qubits, 0, 0)?.with_start(stand_in(encoding, &plan))?.into(),
        };
        let as_gates = match circuit.plan(num_qubits, width)?.with_start_as_gates() {
            // A start may have more gates than a circuit holds.
            Err(_) if fits => return Ok(timed(Self::Whole, whole)),
            other => other?,
        };
        let (written, passes) = (super::circuit_of(&as_gates)?, &mut Passes(observer));
        let gates = gadgets::run(written, usize::MAX);
        // Each long word has a link of its own, whereas the ladders of CNOTs that it stands for may share theirs.
        let short = gates.iter().any(|gate| gate.word.len() > 2).then(|| gadgets::run(written, 2));
        let ways = short.filter(|short| *short != gates).into_iter().chain([gates]);
        let ways = ways.map(|gates| factors_of(written, gates, circuit.clone(), job, passes));
        let time_of = |way: &Result<(Factors, f64)>| match way {
            Err(MahoutError::InvalidInput(_)) => f64::INFINITY,
            // An interruption ends the search.
            other => other.as_ref().map_or(0.0, |way| way.1),
        };
        let (mut factors, time) = ways.min_by(|a, b| time_of(a).total_cmp(&time_of(b))).expect("there is a way")?;
        if plan.circuit.is_none() && plan.start.is_product() {
            // Each part is the same encoding on fewer qubits, whose own kernel is quicker than its gates.
            let own = match *encoding {
                Encoding::ZZFeatureMap { reps, alpha, .. } => Encoding::ZFeatureMap { reps, alpha },
                _ => encoding.clone(),
            };
            for factor in &mut factors.all {
                match factor {
                    Factor::Chain(_, shapes) => shapes.iter_mut().for_each(|shape| shape.encoding = own.clone()),
                    // Only a circuit has read-outs, which a part's caller may want.
                    Factor::States(shape) | Factor::Densities(shape) => {
                        shape.encoding = Circuit::new(shape.num_qubits, 0, 0)?.with_start(own.clone())?.into();
                    }
                }
            }
        }
        // Only the whole circuit refuses a derivative by a basis state.
        factors.checks_rows &= encoding.discrete_part().is_none();
        let time = time + job.of_calls(usize::from(!factors.checks_rows));
        if fits && whole <= time {
            return Ok(timed(Self::Whole, whole));
        }
        let estimate = job.estimate(time, factors.calls() + usize::from(!factors.checks_rows), width);
        Ok((Self::Factors(factors), estimate))
    }
}

/// An encoding that has the same parts and refuses the same rows, with fewer gates if it is a product.
fn stand_in(encoding: &Encoding, plan: &Plan) -> Encoding {
    let mut own = encoding.clone();
    if let Encoding::ZFeatureMap { reps, .. }
    | Encoding::ZZFeatureMap { reps, .. }
    | Encoding::IQPEmbedding { n_repeats: reps, .. } = &mut own
        && plan.start.is_product()
    {
        *reps = 1;
    }
    own
}

/// As [`Encoding::plan`], on as many qubits as a circuit may have.
pub fn plan_of(encoding: &Encoding, num_qubits: usize, width: usize) -> Result<Plan> {
    if !(1..=MAX_CIRCUIT_QUBITS).contains(&num_qubits) || matches!(encoding, Encoding::Derivative(_)) {
        return Err(invalid!("fidelities are those of an encoding on 1 to {MAX_CIRCUIT_QUBITS} qubits"));
    }
    let takes_its_width = || {
        let is_wide = (MAX_QUBITS + 1..=MAX_CIRCUIT_QUBITS).contains(&width) && encoding.fewest_qubits(width).is_none();
        is_wide && encoding.plan_as_start(width, width).is_ok()
    };
    encoding.plan_as_start(num_qubits, width).map_err(|error| match takes_its_width() {
        true => invalid!("{error}: use {}", option(format!("num_qubits={width}"))),
        false => error,
    })
}

/// Also gives their time. `written` is `circuit` from |0...0>, and `gates` do what its own do.
fn factors_of(
    written: &Circuit,
    gates: Vec<Gate>,
    circuit: Encoding,
    job: &Job,
    passes: &mut Passes,
) -> Result<(Factors, f64)> {
    let gates = gates.into_iter().map(links::with_listed_controls).collect();
    let rewritten = written.with_gates(written.num_qubits, written.tape.clone(), gates);
    let wiring = &Wiring::new(&rewritten)?;
    let parts = passes.made("split", split::run(wiring, job.has_weights_by_row))?;
    let Cuts { parts: held, time } = passes.made("cut", cuts::run(wiring, &parts, job)?)?;

    let mut inputs = Inputs::new(written);
    let (mut uncut, mut chains) = (<[Shapes; 2]>::default(), BTreeMap::<u8, (Shapes, Vec<_>)>::new());
    for (part, held) in parts.all.iter().zip(held) {
        interrupt::check()?;
        let Held::Chain(sites) = held else {
            uncut[usize::from(part.is_mixed)].add(&mut inputs, part.qubits.len(), parts.gates_of(part, wiring))?;
            continue;
        };
        let (shapes, placed) = chains.entry(sites.bond_bits()).or_default();
        for (bits, gates) in sites.circuits(wiring, &parts, part) {
            placed.push((shapes.add(&mut inputs, bits.iter().sum::<u8>().into(), gates)?, bits));
        }
    }
    let [pure, mixed] = uncut;
    let mut all: Vec<_> = pure.finish(&mut inputs)?.into_iter().map(Factor::States).collect();
    all.extend(mixed.finish(&mut inputs)?.into_iter().map(Factor::Densities));
    for (shapes, placed) in chains.into_values() {
        let mut shapes = shapes.finish(&mut inputs)?;
        all.push(Factor::Chain(Chain::of_shapes(&mut shapes, &placed)?, shapes));
    }

    let is_worked_out =
        |gate: &&Gate| gate.angles.iter().any(|angle| !matches!(written.values()[angle.index()], Value::Constant(_)));
    let kept = parts.all.iter().flat_map(|part| &part.gates).map(|&index| &rewritten.gates[index]);
    let checks_rows = inputs.are_all_read()
        && kept.filter(is_worked_out).count() == written.gates.iter().filter(is_worked_out).count();
    let (num_inputs, constants) = (written.num_features + written.num_weights(), inputs.constants);
    let factors = passes.made("factor", Factors { all, constants, circuit, checks_rows, num_inputs })?;
    let columns = factors.all.iter().flat_map(Factor::shapes).map(|shape| shape.columns.len());
    let time = time + job.of_calls(factors.calls()) + job.of_inputs(columns.sum());
    Ok((factors, time))
}

impl Factors {
    /// Those that make the shapes, and multiply the chains.
    fn calls(&self) -> usize {
        self.all.iter().map(|factor| factor.shapes().len() + usize::from(matches!(factor, Factor::Chain(..)))).sum()
    }
}

impl Factor {
    fn shapes(&self) -> &[Shape] {
        match self {
            Self::States(shape) | Self::Densities(shape) => std::slice::from_ref(shape),
            Self::Chain(_, shapes) => shapes,
        }
    }
}

impl Form for Factors {
    fn verify(&self) -> std::result::Result<(), &'static str> {
        let is_filled = |factor: &Factor| match factor {
            Factor::Chain(chain, shapes) => {
                chain.length() == shapes.iter().map(|shape| shape.count << shape.num_qubits).sum::<usize>()
            }
            _ => true,
        };
        require(self.all.iter().all(is_filled), "a chain's tensors do not fill its row")?;
        let mut columns = self.all.iter().flat_map(Factor::shapes).flat_map(|shape| &shape.columns);
        require(columns.all(|&column| column < self.num_inputs + self.constants.len()), "a shape reads no input")
    }
}

impl Display for Factors {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.all.iter().try_for_each(|factor| {
            writeln!(f, "{factor}")?;
            factor.shapes().iter().try_for_each(|shape| writeln!(f, "  {shape}"))
        })
    }
}

impl Display for Factor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (shape, names) = match self {
            Self::States(shape) => (shape, ["state", "states"]),
            Self::Densities(shape) => (shape, ["density matrix", "density matrices"]),
            Self::Chain(chain, _) => {
                let sites = counted(chain.sites.len(), ["tensor", "tensors"]);
                return write!(f, "a chain of {sites} with bonds of at most {}", 1 << chain.bond_bits());
            }
        };
        write!(f, "{} of {}", counted(shape.count, names), counted(shape.num_qubits, ["qubit", "qubits"]))
    }
}

/// What is kept of each row, in a line.
impl Display for Structure {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        const MOST_SHOWN: usize = 3;
        let Self::Factors(Factors { all, .. }) = self else {
            return f.write_str(match self {
                Self::Dense(_) => "its normalised values",
                Self::Basis => "its basis state",
                _ => "its whole state",
            });
        };
        let more = (all.len() > MOST_SHOWN).then(|| format!("{} more", with_commas(all.len() - MOST_SHOWN)));
        let shown: Vec<_> = all.iter().take(MOST_SHOWN).map(Factor::to_string).chain(more).collect();
        f.write_str(&if all.is_empty() { "nothing, as every fidelity is 1".into() } else { shown.join(", and ") })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compiler::ir::Entanglement;
    use crate::compiler::passes::examples::parsed;

    fn listing(encoding: &Encoding, num_qubits: usize, width: usize, rows: f64) -> (String, String) {
        let (job, mut forms) = (Job { rows, pairs: rows * rows / 2.0, ..Job::default() }, String::new());
        let structure =
            Structure::of(encoding, num_qubits, width, &job, &mut |_, form| forms += &form.to_string()).map(|it| it.0);
        (structure.map_or_else(|error| error.to_string(), |structure| structure.to_string()), forms)
    }

    #[test]
    fn each_pass_has_a_form() {
        let gates = "h 0; h 2; rzz x0 0 2; h 4; rzz x1 2 4; ry x0 7; cx 7 9; ry x1 30; reset 30";
        let (line, forms) = listing(&parsed(40, gates).into(), 40, 2, 1e4);
        assert!(line.starts_with("1 density matrix of 1 qubit, and a chain of 2 tensors"), "{line}");
        assert!(forms.starts_with("part on the qubits 0 2 4: 5 gates\npart on the qubits 7: 1 gate\n"), "{forms}");
    }

    #[test]
    fn the_way_follows_the_cost() {
        let map = |reps, entanglement| Encoding::ZZFeatureMap { reps, entanglement, alpha: 2.0 };
        for (encoding, n, rows, words) in [
            (map(2, Entanglement::Linear), 6, 1e3, "its whole state"),
            (map(2, Entanglement::Linear), 20, 1e3, "bonds of at most 4"),
            (map(3, Entanglement::Circular), 100, 1e3, "bonds of at most 64"),
            (map(1, Entanglement::Full), 13, 1e3, "its whole state"),
            (map(1, Entanglement::Full), 64, 1e3, "between the qubits 31 and 32 need a bond of 2^32"),
            (Encoding::Angle, 4, 2.0, "its whole state"),
            (Encoding::Angle, 4, 1e3, "bonds of at most 1"),
        ] {
            let line = listing(&encoding, n, n, rows).0;
            assert!(line.contains(words), "{encoding:?} on {n}: {line}");
        }
    }
}

//! A circuit as a drawing, with its angles as formulas.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use super::Circuit;
use super::form::Listed;
use super::gates::Channel;
use super::gates::{Body, Gate};
use super::values::{Function, Value};
use crate::base::numbers::{significant, with_commas};

const MOST_GATES: usize = 1000;
const PAGE_WIDTH: usize = 120;
const LONGEST_ANGLE: usize = 40;

/// How tightly a formula's outermost operation binds, as in Python.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Precedence {
    Sum,
    Product,
    Negation,
    Power,
    Atom,
}

/// The last of some values as Python would write it, cut to `longest` characters. `leaf` writes those without operands.
#[doc(hidden)]
pub fn formula(values: &[Value], leaf: &dyn Fn(Value) -> String, longest: usize) -> String {
    formulas(values, leaf, longest).pop().map(|(text, _)| text).unwrap_or_default()
}

fn formulas(values: &[Value], leaf: &dyn Fn(Value) -> String, longest: usize) -> Vec<(String, Precedence)> {
    use Precedence::*;
    let mut written: Vec<(String, Precedence)> = Vec::with_capacity(values.len());
    for &value in values {
        let Some((function, operands)) = value.applied() else {
            let is_negative = matches!(value, Value::Constant(number) if number < 0.0);
            written.push((leaf(value), if is_negative { Negation } else { Atom }));
            continue;
        };
        let operand = |side: usize, least| match &written[operands[side].index()] {
            (text, precedence) if *precedence >= least => text.clone(),
            (text, _) => format!("({text})"),
        };
        let (mut text, precedence) = match function {
            Function::Add | Function::Sub => (format!("{} {function} {}", operand(0, Sum), operand(1, Product)), Sum),
            Function::Mul | Function::Div => {
                (format!("{}{function}{}", operand(0, Product), operand(1, Negation)), Product)
            }
            Function::Pow => (format!("{}**{}", operand(0, Atom), operand(1, Atom)), Power),
            Function::Neg => (format!("-{}", operand(0, Power)), Negation),
            named => (format!("{named}({})", operand(0, Sum)), Atom),
        };
        if text.chars().count() > longest {
            text = text.chars().take(longest - 1).chain(['…']).collect();
        }
        written.push((text, precedence));
    }
    written
}

impl Circuit {
    /// A line for each qubit, folded to the width of a page. It leaves out the start, and gates past the first 1,000.
    pub fn drawing(&self) -> String {
        let shown = &self.gates[..self.gates.len().min(MOST_GATES)];
        let margin = (self.num_qubits - 1).to_string().len();
        let margins: Vec<_> = (0..self.num_qubits).map(|qubit| format!("{qubit:>margin$}: ─")).collect();
        let (mut pages, mut page) = (Vec::new(), margins.clone());
        for cells in self.columns(shown) {
            let width = cells.values().map(|cell| cell.chars().count()).max().unwrap_or(0);
            if page != margins && page[0].chars().count() + width + 2 > PAGE_WIDTH {
                pages.push(std::mem::replace(&mut page, margins.clone()).join("\n"));
            }
            for (qubit, line) in page.iter_mut().enumerate() {
                *line += &format!("{:─<width$}──", cells.get(&qubit).map_or("", String::as_str));
            }
        }
        pages.push(page.join("\n"));
        match self.gates.len() - shown.len() {
            0 => pages.join("\n\n"),
            left_out => format!("{}\n… and {} more", pages.join("\n\n"), with_commas(left_out)),
        }
    }

    /// Puts each gate in the first column where all the lines that it crosses are free.
    fn columns(&self, gates: &[Gate]) -> Vec<BTreeMap<usize, String>> {
        let needed = gates.iter().flat_map(|gate| &gate.angles).map(|angle| angle.index() + 1).max().unwrap_or(0);
        let leaf = |value| match value {
            Value::Feature(column) => format!("x[{column}]"),
            Value::Weight(number) => self.blocks.name_of(number),
            Value::Constant(number) => significant(number, 4),
            Value::Unary(..) | Value::Binary(..) => String::new(),
        };
        let angles = formulas(&self.values()[..needed], &leaf, LONGEST_ANGLE);
        let (mut columns, mut first_free) = (Vec::<BTreeMap<_, _>>::new(), vec![0; self.num_qubits]);
        let mut after_bits = Vec::new();
        for gate in gates {
            let (shown, rest) =
                if gate.shape.is_empty() { (gate.angles.len(), 0) } else { (1, gate.num_numbers() - 1) };
            let own = gate.angles[..shown].iter().map(|angle| &angles[angle.index()].0[..]);
            let mut labels = labels(gate, own.chain((rest > 0).then_some("…")), after_bits.len());
            let span = span_of(&labels);
            let of_bits = gate.when.iter().map(|condition| after_bits[condition.0]);
            let column = first_free[span.clone()].iter().copied().chain(of_bits).max().unwrap_or(0);
            after_bits.extend(gate.is_measurement().then_some(column + 1));
            columns.resize(columns.len().max(column + 1), BTreeMap::new());
            first_free[span.clone()].fill(column + 1);
            columns[column].extend(span.map(|qubit| (qubit, labels.remove(&qubit).unwrap_or("┼".into()))));
        }
        columns
    }
}

fn span_of(labels: &BTreeMap<usize, String>) -> std::ops::RangeInclusive<usize> {
    labels.keys().next().copied().unwrap_or(0)..=labels.keys().next_back().copied().unwrap_or(0)
}

/// What stands on each qubit's line. Brackets on the left join the qubits of one gate.
fn labels<'a>(gate: &Gate, angles: impl Iterator<Item = &'a str> + Clone, next_bit: usize) -> BTreeMap<usize, String> {
    let (controls, targets) = gate.controls_and_targets();
    let mut title = match gate.body() {
        Some(Body::PauliRotation("")) => "RI".into(),
        Some(Body::PauliRotation(word)) => format!("R{word}"),
        Some(Body::Defined(definition)) => definition.name_without_controls().to_ascii_uppercase(),
        Some(Body::Channel(Channel::PauliError)) if !targets.is_empty() => {
            format!(
                "PAULI_ERROR[{}]",
                Listed(gate.word.as_bytes().chunks(targets.len()).map(String::from_utf8_lossy), " ")
            )
        }
        _ if gate.is_measurement() => format!("M{next_bit}"),
        _ => gate.name.to_ascii_uppercase(),
    };
    title += if gate.inverted { "†" } else { "" };
    if !gate.angles.is_empty() {
        title += &format!("({})", Listed(angles, ", "));
    }
    title.extend(gate.postselect.map(|outcome| format!("={}", u8::from(outcome))));
    if !gate.when.is_empty() {
        let conditions = gate.when.iter().map(|&(bit, value)| format!("M{bit}={}", u8::from(value)));
        title += &format!("[{}]", Listed(conditions, ", "));
    }
    let mut labels: BTreeMap<_, String> =
        controls.iter().map(|&(qubit, value)| (qubit, if value { "●" } else { "○" }.into())).collect();
    match targets {
        // A phase has no qubit of its own.
        [] => *labels.entry(*span_of(&labels).end()).or_default() += &title,
        [target] => _ = labels.insert(*target, title),
        _ => labels.extend(targets.iter().enumerate().map(|(index, &qubit)| (qubit, format!("{title}:{index}")))),
    }
    let (first, last) = span_of(&labels).into_inner();
    for (&qubit, label) in labels.iter_mut().filter(|_| first < last) {
        label.insert(
            0,
            if qubit == first {
                '╭'
            } else if qubit == last {
                '╰'
            } else {
                '├'
            },
        );
    }
    labels
}

impl Display for Circuit {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.start.iter().try_for_each(|start| writeln!(f, "start: {}", start.name()))?;
        f.write_str(&self.drawing())
    }
}

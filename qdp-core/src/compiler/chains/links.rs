//! Gives each gate of a part a *home* at one of its qubits, and brings the others there over *links*. A link is one bit
//! of each bond that it crosses.
//!
//! - A qubit on which the gate has a single Pauli letter *lends* its value in that basis. One link serves its whole
//!   *run* of gates with that letter.
//! - The controls on one side of the home are *gathered* into one link, and so are the letters of a Pauli word.
//! - Any other qubit *visits*, over one link there and one back. So does one that would lend more often to one partner.
//!
//! In a site's circuit, a link that leaves is a qubit that starts as 0 and is written. One that arrives starts as |+>,
//! so the state has a term for each of its values, and is the site's tensor over √2 for each.
//!
//! ```text
//! h 0; rzz(v0) 0 1      site 0: h q; cx q right
//!                       site 1: h left; rzz(v0) left q
//! ```

use std::collections::HashMap;

use super::split::{Part, Parts};
use crate::compiler::ir::{Gate, Pauli};
use crate::compiler::wide::letters::Letters;
use crate::compiler::wide::wiring::Wiring;

/// Which of two qubits lends, if either can.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lending {
    Rightward,
    Leftward,
    /// The one whose run has more gates.
    FromHubs,
    /// The same among any number of qubits, of which none are gathered. So gates share a link for each hub.
    FromEachHub,
}

impl Lending {
    pub const ALL: [Self; 4] = [Self::Rightward, Self::Leftward, Self::FromHubs, Self::FromEachHub];
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Control(bool),
    InWord,
    Other,
}

#[derive(Clone, Copy)]
struct Pin {
    place: usize,
    letter: Option<Pauli>,
    run: usize,
    role: Role,
}

/// Gates that share a home, with their qubits in order.
struct Move<'a> {
    gates: Vec<&'a Gate>,
    pins: Vec<Pin>,
}

pub(super) struct Moves<'a> {
    all: Vec<Move<'a>>,
    places: &'a [usize],
    num_qubits: usize,
    /// How many gates on several qubits each run has.
    degrees: Vec<usize>,
}

/// The same gate with its own controls among the further ones, if it has several.
pub(super) fn with_listed_controls(gate: Gate) -> Gate {
    let ("mcx" | "mcp" | "ccx" | "ccz") = &*gate.name else { return gate };
    let (controls, targets) = gate.controls_and_targets();
    Gate { name: gate.name[2..].into(), qubits: targets.into(), controls, ..gate }
}

impl<'a> Moves<'a> {
    pub fn new(wiring: &Wiring<'a>, parts: &'a Parts, part: &Part) -> Self {
        let num_qubits = part.qubits.len();
        let (mut runs, mut degrees) = (vec![(None, 0); num_qubits], Vec::new());
        // A sequence is a gate or, after one on a pair, all that follow on that pair alone.
        let (mut sequences, mut open) = (Vec::<Vec<Move>>::new(), vec![None; num_qubits]);
        for &index in &part.gates {
            let (gate, mut pins) = (&wiring.circuit.gates[index], Vec::new());
            let is_joint = wiring.pins(index).len() > 1;
            let of_target = if gate.word.is_empty() { Role::Other } else { Role::InWord };
            let roles = gate.qubits.iter().map(|_| of_target).chain(gate.controls.iter().map(|it| Role::Control(it.1)));
            for (position, (pin, role)) in wiring.pins(index).iter().zip(roles).enumerate() {
                let place = parts.places[pin.qubit];
                let letter = match role {
                    // A rotation by the constant 0 has no letters, but its word is rewritten by those that it names.
                    Role::InWord => {
                        Some([Pauli::X, Pauli::Y, Pauli::Z][usize::from(gate.word.as_bytes()[position] - b'X')])
                    }
                    _ => [Pauli::Z, Pauli::X, Pauli::Y]
                        .into_iter()
                        .find(|&one| pin.letters.commutes_with(Letters::of(one))),
                };
                if letter.is_none() || runs[place].0 != letter {
                    runs[place] = (letter, degrees.len());
                    degrees.push(0);
                }
                degrees[runs[place].1] += usize::from(is_joint);
                pins.push(Pin { place, letter, run: runs[place].1, role });
            }
            pins.sort_unstable_by_key(|pin| pin.place);
            let sequence = open[pins[0].place].filter(|&it| pins.iter().all(|pin| open[pin.place] == Some(it)));
            if sequence.is_none() {
                pins.iter().for_each(|pin| open[pin.place] = (pins.len() == 2).then_some(sequences.len()));
                sequences.push(Vec::new());
            }
            let sequence = sequence.unwrap_or(sequences.len() - 1);
            sequences[sequence].push(Move { gates: vec![gate], pins });
        }
        Self {
            all: sequences.into_iter().flat_map(with_fewest_links).collect(),
            places: &parts.places,
            num_qubits,
            degrees,
        }
    }

    /// The links across each cut, from the one before the first qubit to the one after the last.
    pub fn bond_bits(&self, lending: Lending) -> Vec<usize> {
        let mut steps = vec![0isize; self.num_qubits + 1];
        for Link { from, to } in self.route(lending, (0..self.num_qubits).collect(), Vec::new()).links {
            steps[from.min(to) + 1] += 1;
            steps[from.max(to) + 1] -= 1;
        }
        (1..steps.len()).for_each(|cut| steps[cut] += steps[cut - 1]);
        steps.into_iter().map(|count| count as usize).collect()
    }

    /// The bits and the gates of sites of so many qubits. The lowest qubits are the right bond, and the next the left.
    pub fn circuits(&self, lending: Lending, sizes: impl Iterator<Item = usize>) -> Vec<([u8; 3], Vec<Gate>)> {
        let sizes: Vec<_> = sizes.collect();
        let sites = sizes.iter().enumerate().flat_map(|(site, &size)| std::iter::repeat_n(site, size)).collect();
        let Routing { links, gates, .. } = self.route(lending, sites, vec![Vec::new(); sizes.len()]);
        let (mut bonds, mut first) = (vec![Vec::new(); sizes.len() + 1], 0);
        for (number, &Link { from, to }) in links.iter().enumerate() {
            bonds[from.min(to) + 1..=from.max(to)].iter_mut().for_each(|bond| bond.push(number));
        }
        let circuit_of = |(site, own): (usize, Vec<Gate>)| {
            let sides = [(&bonds[site + 1], false), (&bonds[site], true)];
            let wires_of = |(bond, is_left): (&Vec<usize>, bool)| {
                let wire = |&link: &usize| {
                    if (links[link].from < links[link].to) == is_left { arriving(link) } else { leaving(link) }
                };
                bond.iter().map(wire).collect::<Vec<_>>()
            };
            let wires: Vec<_> =
                sides.into_iter().flat_map(wires_of).chain((first..first + sizes[site]).map(qubit)).collect();
            let mut opening = Vec::new();
            for link in wires
                .iter()
                .map(|wire| wire / 3)
                .zip(&wires)
                .filter(|&(link, &wire)| wire == arriving(link))
                .map(|it| it.0)
            {
                opening.push(Gate::new("h", &[], &[arriving(link)]));
                opening.extend((links[link].to != site).then(|| cx(arriving(link), leaving(link))));
            }
            let number = |wire| wires.iter().position(|&own| own == wire).expect("a site's gates use only its wires");
            first += sizes[site];
            let bits = [sizes[site], bonds[site].len(), bonds[site + 1].len()].map(|bits| bits as u8);
            (bits, opening.iter().chain(&own).map(|gate| gate.renumbered(number, |bit| bit)).collect())
        };
        gates.into_iter().enumerate().map(circuit_of).collect()
    }

    fn route(&self, lending: Lending, sites: Vec<usize>, gates: Vec<Vec<Gate>>) -> Routing {
        let (wires, is_touched) = (vec![None; self.num_qubits], vec![false; self.num_qubits]);
        let mut routing = Routing { sites, gates, links: Vec::new(), loans: HashMap::new(), wires, is_touched };
        self.all.iter().for_each(|one| {
            routing.add_move(one, self.home(&one.pins, lending), self.places, lending != Lending::FromEachHub)
        });
        routing
    }

    /// It does not depend on the sites, so nor do the links across a cut.
    fn home(&self, pins: &[Pin], lending: Lending) -> usize {
        if lending == Lending::FromEachHub {
            return pins
                .iter()
                .min_by_key(|pin| (pin.letter.is_some(), self.degrees[pin.run]))
                .map_or(0, |pin| pin.place);
        }
        if let [left @ Pin { letter: Some(_), .. }, right @ Pin { letter: Some(_), .. }] = *pins {
            return match lending {
                Lending::FromHubs if self.degrees[right.run] > self.degrees[left.run] => left.place,
                Lending::Leftward => left.place,
                _ => right.place,
            };
        }
        let claim = |pin: &Pin| (pin.letter.is_none(), !matches!(pin.role, Role::Control(_)));
        let strongest = pins.iter().map(claim).max();
        let claimants: Vec<_> = pins.iter().filter(|pin| Some(claim(pin)) == strongest).collect();
        claimants[claimants.len() / 2].place
    }
}

/// Makes one visit of a sequence on a pair, if each of the two would need more links to lend.
fn with_fewest_links(sequence: Vec<Move>) -> Vec<Move> {
    let links = |side: usize| {
        let pins: Vec<_> = sequence.iter().filter(|one| one.pins.len() == 2).map(|one| one.pins[side]).collect();
        pins.chunk_by(|a, b| a.run == b.run).map(|run| if run[0].letter.is_some() { 1 } else { 2 }).sum::<usize>()
    };
    if sequence.len() == 1 || links(0).min(links(1)) <= 2 {
        return sequence;
    }
    let pins = sequence[0].pins.iter().map(|&pin| Pin { letter: None, role: Role::Other, ..pin }).collect();
    vec![Move { gates: sequence.into_iter().flat_map(|one| one.gates).collect(), pins }]
}

/// From one site to another.
#[derive(Clone, Copy)]
struct Link {
    from: usize,
    to: usize,
}

// The three kinds of a site's wires.

fn qubit(place: usize) -> usize {
    3 * place
}

fn arriving(link: usize) -> usize {
    3 * link + 1
}

fn leaving(link: usize) -> usize {
    3 * link + 2
}

fn cx(control: usize, target: usize) -> Gate {
    Gate::new("cx", &[], &[control, target])
}

struct Routing {
    /// The site of each qubit.
    sites: Vec<usize>,
    /// The gates of each site. If there are no sites, only the links are wanted.
    gates: Vec<Vec<Gate>>,
    links: Vec<Link>,
    /// The link over which a run lends, to the left or else to the right.
    loans: HashMap<(usize, bool), usize>,
    /// What stands for each qubit of the latest move at its home, unless it was gathered.
    wires: Vec<Option<usize>>,
    is_touched: Vec<bool>,
}

impl Routing {
    fn add(&mut self, site: usize, gate: impl FnOnce() -> Gate) {
        if let Some(gates) = self.gates.get_mut(site) {
            gates.push(gate());
        }
    }

    fn add_link(&mut self, from: usize, to: usize) -> usize {
        self.links.push(Link { from, to });
        self.links.len() - 1
    }

    /// Turns the basis of Z into that of a letter or, `inverted`, back.
    fn turn(&mut self, site: usize, wire: usize, letter: Pauli, inverted: bool) {
        let names: &[&str] = match (letter, inverted) {
            (Pauli::Z, _) => &[],
            (Pauli::X, _) => &["h"],
            (Pauli::Y, false) => &["h", "s"],
            (Pauli::Y, true) => &["sdg", "h"],
        };
        names.iter().for_each(|name| self.add(site, || Gate::new(name, &[], &[wire])));
    }

    /// Adds a qubit's value in a letter's basis to a link that leaves its site.
    fn copy(&mut self, place: usize, letter: Pauli, link: usize) {
        let site = self.sites[place];
        self.turn(site, qubit(place), letter, true);
        self.add(site, || cx(qubit(place), leaving(link)));
        self.turn(site, qubit(place), letter, false);
    }

    fn add_move(&mut self, one: &Move, home: usize, places: &[usize], gathers: bool) {
        let site = self.sites[home];
        one.pins.iter().for_each(|pin| self.wires[pin.place] = Some(qubit(pin.place)));
        let gathered =
            if gathers && one.pins.len() > 2 { self.gather_all(&one.pins, home) } else { Default::default() };
        let mut turned = Vec::new();
        for pin in &one.pins {
            if self.sites[pin.place] != site && self.wires[pin.place].is_some() {
                let wire = pin.letter.map(|letter| self.lend(pin, letter, site));
                self.wires[pin.place] = Some(wire.unwrap_or_else(|| self.visit(pin.place, site)));
                turned.extend(wire.zip(pin.letter));
            }
            self.is_touched[pin.place] = true;
        }
        if self.gates.is_empty() {
            return;
        }
        turned.iter().for_each(|&(wire, letter)| self.turn(site, wire, letter, false));
        for gate in &one.gates {
            let (wire, [controls, letters]) = (|&qubit: &usize| self.wires[places[qubit]], &gathered);
            let own_controls = gate.controls.iter().filter_map(|(qubit, value)| Some((wire(qubit)?, *value)));
            let own_letters = gate.word.chars().zip(&gate.qubits).filter(|it| wire(it.1).is_some()).map(|it| it.0);
            let at_home = Gate {
                qubits: gate.qubits.iter().filter_map(wire).chain(letters.iter().copied()).collect(),
                word: own_letters.chain(letters.iter().map(|_| 'Z')).collect(),
                controls: own_controls.chain(controls.iter().map(|&wire| (wire, true))).collect(),
                ..Gate::clone(gate)
            };
            self.gates[site].push(at_home);
        }
        turned.iter().for_each(|&(wire, letter)| self.turn(site, wire, letter, true));
    }

    fn lend(&mut self, pin: &Pin, letter: Pauli, to: usize) -> usize {
        let (from, next) = (self.sites[pin.place], self.links.len());
        let link = *self.loans.entry((pin.run, to < from)).or_insert(next);
        if link == next {
            self.add_link(from, to);
            self.copy(pin.place, letter, link);
        } else if to.abs_diff(from) > self.links[link].to.abs_diff(from) {
            self.links[link].to = to;
        }
        arriving(link)
    }

    /// No site's gates wait for another's, so the qubit can come back at once.
    fn visit(&mut self, place: usize, host: usize) -> usize {
        let (owner, own) = (self.sites[place], qubit(place));
        let back = self.add_link(host, owner);
        if self.is_touched[place] {
            let out = self.add_link(owner, host);
            self.add(owner, || cx(own, leaving(out)));
            self.add(owner, || cx(leaving(out), own));
            self.add(host, || cx(arriving(out), leaving(back)));
        }
        self.add(owner, || cx(arriving(back), own));
        leaving(back)
    }

    /// Gives the wires at the home that stand for several controls, and for several letters.
    fn gather_all(&mut self, pins: &[Pin], home: usize) -> [Vec<usize>; 2] {
        let (left, right) =
            (pins.iter().filter(|pin| pin.place < home), pins.iter().rev().filter(|pin| pin.place > home));
        let sides: [Vec<_>; 2] = [left.collect(), right.collect()];
        [false, true].map(|is_word| {
            let belongs = |pin: &&Pin| pin.role != Role::Other && (pin.role == Role::InWord) == is_word;
            let groups = sides.iter().map(|side| side.iter().copied().filter(belongs).collect::<Vec<_>>());
            groups.filter(|group| group.len() > 1).filter_map(|group| self.gather(group, self.sites[home])).collect()
        })
    }

    /// Each site, from the farthest on, passes on whether all the controls hold so far, or the parity of the letters.
    fn gather(&mut self, mut pins: Vec<&Pin>, home: usize) -> Option<usize> {
        pins.retain(|pin| self.sites[pin.place] != home);
        let (mut so_far, mut rest) = (None, &pins[..]);
        while let Some(first) = rest.first() {
            let site = self.sites[first.place];
            let (own, later) = rest.split_at(rest.iter().take_while(|pin| self.sites[pin.place] == site).count());
            let link = self.add_link(site, later.first().map_or(home, |pin| self.sites[pin.place]));
            let mut controls: Vec<_> = so_far.map(|wire| (wire, true)).into_iter().collect();
            for pin in own {
                self.wires[pin.place] = None;
                match (pin.role, pin.letter) {
                    (Role::Control(value), _) => controls.push((qubit(pin.place), value)),
                    (_, letter) => self.copy(pin.place, letter?, link),
                }
            }
            if !controls.is_empty() {
                self.add(site, || Gate { controls, ..Gate::new("x", &[], &[leaving(link)]) });
            }
            (so_far, rest) = (Some(arriving(link)), later);
        }
        so_far
    }
}

#[cfg(test)]
mod tests {
    use num_complex::Complex64;

    use super::super::split;
    use super::*;
    use crate::compiler::ir::{Angle, Circuit};
    use crate::compiler::passes::examples::{parsed, random_circuits};
    use crate::compiler::passes::expand;
    use crate::compiler::passes::simulate::State;

    fn with_moves<R>(circuit: &Circuit, work: impl Fn(&Moves) -> R) -> R {
        let wiring = Wiring::new(circuit).unwrap();
        let parts = split::run(&wiring, false);
        work(&Moves::new(&wiring, &parts, &parts.all[0]))
    }

    #[test]
    fn the_example() {
        let sites =
            with_moves(&parsed(2, "h 0; rzz x0 0 1"), |moves| moves.circuits(Lending::Rightward, [1, 1].into_iter()));
        let h = |qubit| Gate::new("h", &[], &[qubit]);
        assert_eq!(sites[0], ([1, 0, 1], vec![h(1), cx(1, 0)]));
        assert_eq!(sites[1], ([1, 1, 0], vec![h(0), Gate::new("rzz", &[Angle::at(0)], &[0, 1])]));
    }

    fn state_of(circuit: &Circuit, num_qubits: usize, gates: Vec<Gate>) -> Vec<Complex64> {
        let mut own = circuit.with_gates(num_qubits, circuit.tape.clone(), gates);
        own.big_endian = false;
        let zero = State((0..1 << num_qubits).map(|index| f64::from(index == 0).into()).collect());
        zero.after_ops(&own, &expand::run(&own).unwrap()).0
    }

    #[test]
    fn the_tensors_of_any_sites_make_the_state() {
        let mut checked = 0;
        for (seed, circuit) in random_circuits().enumerate() {
            for (number, some) in circuit.gates.chunks(4).enumerate() {
                // Some qubits are untouched when the gates come.
                let n = circuit.num_qubits;
                let first = (number % 2..n).map(|k| Gate::new("u", &[0, 1, k as u32 % 4].map(Angle::at), &[k]));
                let gates = first.chain(some.iter().filter(|gate| gate.all_qubits().count() > 0).cloned());
                let circuit = circuit.with_gates(n, circuit.tape.clone(), gates.map(with_listed_controls).collect());
                let part =
                    Part { qubits: (0..n).collect(), gates: (0..circuit.gates.len()).collect(), is_mixed: false };
                let (wiring, parts) =
                    (Wiring::new(&circuit).unwrap(), Parts { all: Vec::new(), places: (0..n).collect() });
                let (moves, size) = (Moves::new(&wiring, &parts, &part), 1 + number % 3 / 2);
                let lending = Lending::ALL[seed % 4];
                let bonds = moves.bond_bits(lending);
                if bonds.iter().any(|&bits| bits > 5) {
                    continue;
                }
                // The amplitudes so far, each with the entries of the open bond.
                let (mut found, mut done) = (vec![vec![Complex64::ONE]], 0);
                for (bits, gates) in moves.circuits(lending, part.qubits.chunks(size).map(<[_]>::len)) {
                    let [qubits, left, right] = bits.map(usize::from);
                    assert_eq!([left, right], [bonds[done], bonds[done + qubits]]);
                    let (tensor, scale) =
                        (state_of(&circuit, qubits + left + right, gates), (right as f64 / 2.0).exp2());
                    let entry = |slice: &[Complex64], open: &[Complex64], column: usize| {
                        open.iter().zip(slice.chunks(1 << right)).map(|(a, line)| a * line[column] * scale).sum()
                    };
                    let each = tensor
                        .chunks(1 << (left + right))
                        .flat_map(|slice| found.iter().map(move |open| (slice, open)));
                    found = each
                        .map(|(slice, open)| (0..1 << right).map(|column| entry(slice, open, column)).collect())
                        .collect();
                    done += qubits;
                }
                State(found.concat()).assert_near(&State(state_of(&circuit, n, circuit.gates.clone())));
                checked += 1;
            }
        }
        assert!(checked > 400, "{checked}");
    }

    #[test]
    fn links_are_shared() {
        let mut word = parsed(4, "h 0; h 1; h 2; h 3; rx x0 0");
        word.push(Gate::pauli_rotation(Angle::at(0), "XYZX", &[0, 1, 2, 3])).unwrap();
        for (circuit, lending, bits) in [
            (parsed(4, "rzz x0 0 1; rz x0 0; cp x0 0 2; rzz x0 0 3"), Lending::Rightward, [1, 1, 1]),
            (parsed(4, "rxx x0 0 3; rxx x0 1 3; rxx x0 2 3"), Lending::FromHubs, [1, 1, 1]),
            (
                parsed(4, "h 0; rxx x0 0 1; ryy x0 0 1; rzz x0 0 1; crx x0 1 2; crz x0 2 3"),
                Lending::Rightward,
                [2, 1, 1],
            ),
            (word, Lending::Rightward, [1, 1, 1]),
        ] {
            assert_eq!(with_moves(&circuit, |moves| moves.bond_bits(lending))[1..4], bits);
        }
    }
}

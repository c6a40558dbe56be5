//! Encodings, circuits and read-outs as text, which torch's and JAX's exported programs hold.
//!
//! Text without a `version` is of version 1. It has the number of a circuit's weights, but not their blocks' names.
//! Version 2 adds channels, measured bits, prepared states, matrices that are large or of expressions, and more than a
//! million inputs. It is written only for a circuit that has one of those.

use serde::{Deserialize, Serialize};

use super::gates::Gate;
use super::outputs::Readout;
use super::values::Value;
use super::{Circuit, Encoding};
use crate::base::error::{Result, invalid};

const VERSION: u32 = 2;

impl Encoding {
    /// Reads what [`Self::to_text`] wrote, in this release or an earlier one.
    pub fn from_text(text: &str) -> Result<Self> {
        if !text.starts_with('{') {
            return text.parse();
        }
        serde_json::from_str(text).map_err(|error| invalid!("invalid encoding: {error}"))
    }

    /// The name of an encoding that has no options, or else a JSON object.
    pub fn to_text(&self) -> String {
        if Self::NATIVE.contains(self) {
            return self.name().into();
        }
        serde_json::to_string(self).expect("an encoding has no map whose keys are not text")
    }
}

impl Readout {
    /// Reads a read-out's JSON, in which a Pauli word is its letters and their qubits, or else two masks: of its X
    /// and Y, and of its Z and Y.
    pub fn from_text(text: &str) -> Result<Self> {
        serde_json::from_str(text).map_err(|error| invalid!("invalid read-out: {error}"))
    }
}

#[derive(Serialize, Deserialize)]
struct Fields<Values, Gates> {
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<u32>,
    num_qubits: usize,
    big_endian: bool,
    start: Option<String>,
    num_features: usize,
    num_weights: usize,
    nodes: Values,
    gates: Gates,
}

/// Makes the checks that building the circuit step by step would.
fn build(fields: Fields<Vec<Value>, Vec<Gate>>) -> Result<Circuit> {
    if let Some(version) = fields.version.filter(|&version| version > VERSION) {
        return Err(invalid!("this circuit's text has version {version}, which a later QDP wrote: upgrade QDP"));
    }
    let mut circuit = Circuit::new(fields.num_qubits, fields.num_features, fields.num_weights)?;
    circuit.big_endian = fields.big_endian;
    if let Some(start) = fields.start {
        circuit = circuit.with_start(Encoding::from_text(&start)?)?;
    }
    for (index, value) in fields.nodes.into_iter().enumerate() {
        if circuit.add(value)?.index() != index {
            return Err(invalid!("node {index} repeats an earlier one"));
        }
    }
    fields.gates.into_iter().try_for_each(|gate| circuit.push(gate).map(drop))?;
    Ok(circuit)
}

fn is_of_version_1(circuit: &Circuit) -> bool {
    let is_old = |gate: &Gate| {
        gate.channel().is_none() && !gate.is_preparation() && gate.shape.is_empty() && gate.matrix.len() <= 256
    };
    circuit.gates.iter().all(is_old) && circuit.num_features.max(circuit.num_weights()) <= 1_000_000
}

pub(super) mod of_circuit {
    use std::sync::Arc;

    use serde::{Deserializer, Serializer};

    use super::*;

    pub fn serialize<S: Serializer>(circuit: &Arc<Circuit>, target: S) -> std::result::Result<S::Ok, S::Error> {
        let Circuit { num_qubits, big_endian, num_features, .. } = **circuit;
        let (start, num_weights) = (circuit.start.as_ref().map(Encoding::to_text), circuit.num_weights());
        let (nodes, gates) = (circuit.values(), circuit.gates());
        let version = (!is_of_version_1(circuit)).then_some(VERSION);
        Fields { version, num_qubits, big_endian, start, num_features, num_weights, nodes, gates }.serialize(target)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(source: D) -> std::result::Result<Arc<Circuit>, D::Error> {
        build(Fields::deserialize(source)?).map(Arc::new).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = concat!(
        r#"{"name":"Circuit","num_qubits":2,"big_endian":true,"#,
        r#""start":"{\"name\":\"ZFeatureMap\",\"reps\":2,\"alpha\":0.1}","num_features":2,"num_weights":1,"#,
        r#""nodes":[{"feature":1},{"weight":0},{"binary":["mul",0,1]}],"gates":["#,
        r#"{"gate":"pauli_rotation","angles":[2],"qubits":[1],"word":"Y","controls":[[0,false]],"inverted":true},"#,
        r#"{"gate":"unitary","angles":[],"qubits":[0],"matrix":[[0.0,0.0],[0.0,1.0],[1.0,0.0],[0.0,0.0]]}]}"#
    );

    #[test]
    fn text_is_written_as_it_is_read() {
        for text in [TEXT, "iqp-z", r#"{"name":"IQPEmbedding","n_repeats":2,"pattern":[[0,1]]}"#] {
            assert_eq!(Encoding::from_text(text).unwrap().to_text(), text);
        }
    }

    #[test]
    fn text_is_checked_like_a_circuit_that_is_built() {
        for (old, new, words) in [
            (r#""num_qubits""#, r#""version":9,"num_qubits""#, "version 9, which a later QDP wrote"),
            (r#"["mul",0,1]"#, r#"["sin",0,1]"#, "sin takes one operand"),
            (r#"["mul",0,1]"#, r#"["mul",0,2]"#, "another circuit"),
            (r#"{"weight":0}"#, r#"{"feature":1}"#, "node 1 repeats"),
            ("[[0,false]]", "[[1,false]]", "gate 0, pauli_rotation: qubit 1 is used twice"),
        ] {
            let refusal = Encoding::from_text(&TEXT.replace(old, new)).unwrap_err().to_string();
            assert!(refusal.contains(words), "{refusal}");
        }
    }
}

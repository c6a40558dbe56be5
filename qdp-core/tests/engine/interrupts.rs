//! Long work stops when it is told to, and leaves the engine working.

use qdp_core::{Device, EncodeOptions, Encoding, Entanglement, MahoutError, Precision, QdpEngine, Rows, run_while};

use crate::support::assert_states;

on_each_device!(a_long_call_stops_at_the_first_refusal);

fn a_long_call_stops_at_the_first_refusal(device: Device) {
    let (engine, values) = (QdpEngine::on_device(device, Precision::Float32), [0.5; 4 * 24]);
    let encoding = Encoding::ZZFeatureMap { reps: 1000, entanglement: Entanglement::Full, alpha: 2.0 };
    let (plan, rows) = (encoding.plan(24, 24).unwrap(), Rows::from_slice(&values, 4, 24).unwrap());
    let mut answers = [true; 3].into_iter();
    let outcome =
        run_while(&mut || answers.next().is_some(), || engine.encode_rows(&plan, &rows, EncodeOptions::default()));
    assert!(matches!(outcome, Err(MahoutError::Io(error)) if error.kind() == std::io::ErrorKind::Interrupted));
    assert_states(&engine.encode(&[3.0, 4.0], 1, "amplitude").unwrap(), &[0.6, 0.8].map(Into::into), "afterwards");
}

//! Fidelity and trace distance over interleaved slices.

use qdp_core::metrics::{
    fidelity_cross_precision, fidelity_f32, fidelity_f64, trace_distance_cross_precision, trace_distance_f32,
    trace_distance_f64,
};
use qdp_core::{Device, QdpEngine};

use crate::support::{PRECISIONS, assert_invalid};

on_each_device!(downloaded_states_have_the_overlap_of_their_angles);

fn downloaded_states_have_the_overlap_of_their_angles(device: Device) {
    let (x, y) = ([0.25; 10], [0.75; 10]);
    let fidelity = 0.25f64.cos().powi(20);
    let [narrow, wide] = PRECISIONS.map(|precision| QdpEngine::on_device(device, precision));
    let [a32, b32] = [x, y].map(|row| narrow.encode(&row, 10, "phase").unwrap().to_vec_f32().unwrap());
    let [a64, b64] = [x, y].map(|row| wide.encode(&row, 10, "phase").unwrap().to_vec_f64().unwrap());
    let results = [
        (fidelity_f64(&a64, &b64), trace_distance_f64(&a64, &b64), 1e-11),
        (fidelity_f32(&a32, &b32), trace_distance_f32(&a32, &b32), 1e-5),
        (fidelity_cross_precision(&a32, &b64), trace_distance_cross_precision(&a32, &b64), 1e-5),
    ];
    for (found, distance, tolerance) in results {
        let (found, distance) = (found.unwrap(), distance.unwrap());
        assert!((found - fidelity).abs() < tolerance, "{found}, not {fidelity}");
        assert!((distance - (1.0 - fidelity).sqrt()).abs() < tolerance, "{distance}");
    }
    assert!(trace_distance_cross_precision(&a32, &a64).unwrap() < 2e-6);
}

#[test]
fn the_ends_of_the_range_are_accurate() {
    let (plus_i, minus_i, turned) = ([0.5, 0.5, -0.5, 0.5], [0.5, 0.5, 0.5, -0.5], [-0.5, 0.5, -0.5, -0.5]);
    assert_eq!((fidelity_f64(&plus_i, &minus_i).unwrap(), trace_distance_f64(&plus_i, &minus_i).unwrap()), (0.0, 1.0));
    assert_eq!((fidelity_f64(&plus_i, &turned).unwrap(), trace_distance_f64(&plus_i, &turned).unwrap()), (1.0, 0.0));
    let close = trace_distance_f64(&[1.0, 0.0, 0.0, 0.0], &[1.0, 0.0, 1e-10, 0.0]).unwrap();
    assert!((close - 1e-10).abs() < 1e-20, "{close}");
}

#[test]
fn what_is_no_pair_of_states_is_refused() {
    assert_invalid(fidelity_f64(&[1.0, 0.0], &[1.0, 0.0, 0.0, 0.0]), "cannot be compared");
    assert_invalid(fidelity_f32(&[1.0, 0.0, 0.0], &[1.0, 0.0, 0.0]), "even length");
    assert_invalid(fidelity_f64(&[], &[]), "empty");
    assert_invalid(trace_distance_f64(&[0.0, 0.0], &[1.0, 0.0]), "not a state");
    assert_invalid(trace_distance_f32(&[1.0, 0.0], &[f32::NAN, 0.0]), "not a state");
}

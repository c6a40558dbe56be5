//! The engine's entries for host data, and the encoders.

use num_complex::Complex64;
use qdp_core::{
    AmplitudeEncoder, AngleEncoder, BasisEncoder, Device, EncodeOptions, Encoding, IqpEncoder, MahoutError,
    PhaseEncoder, Place, Precision, QdpEngine, QuantumEncoder, Rows, StatesMut, estimate_memory, get_encoder,
};

use crate::support::{Batch, METHODS, PRECISIONS, assert_invalid, assert_parts, assert_states};

on_each_device!(every_entry_gives_the_circuits_states, a_slice_is_one_sample_except_for_basis);
on_each_device!(bad_input_is_named_and_the_engine_goes_on, impossible_sizes_are_refused, threads_share_an_engine);

fn every_entry_gives_the_circuits_states(device: Device) {
    for (method, precision) in METHODS.into_iter().flat_map(|method| PRECISIONS.map(|precision| (method, precision))) {
        let (engine, batch) = (QdpEngine::on_device(device, precision), Batch::new(method, 5, 3));
        let wide = engine.encode_batch(&batch.values, 3, batch.width, 5, &method.to_uppercase()).unwrap();
        assert_eq!((wide.num_samples(), wide.precision(), wide.device().place()), (3, precision, device.place()));
        assert_states(&wide, &batch.states, method);
        assert_states(
            &engine.encode_batch_f32(&batch.narrow(), 3, batch.width, 5, method).unwrap(),
            &batch.states,
            method,
        );
        assert_states(&engine.encode(&batch.values[..batch.width], 5, method).unwrap(), &batch.states[..32], method);
    }
}

fn a_slice_is_one_sample_except_for_basis(device: Device) {
    let engine = QdpEngine::on_device(device, Precision::Float64);
    assert_states(
        &engine.encode(&[3.0, -4.0], 2, "amplitude").unwrap(),
        &[0.6, -0.8, 0.0, 0.0].map(Into::into),
        "padded",
    );
    assert_states(&engine.encode(&[1.0, 0.0], 1, "basis").unwrap(), &[0.0, 1.0, 1.0, 0.0].map(Into::into), "indices");
}

fn bad_input_is_named_and_the_engine_goes_on(device: Device) {
    let engine = QdpEngine::on_device(device, Precision::Float32);
    assert_invalid(engine.encode(&[], 1, "amplitude"), "empty");
    assert_invalid(engine.encode_batch(&[], 0, 2, 1, "amplitude"), "empty");
    assert_invalid(engine.encode(&[1.0], 0, "amplitude"), "from 1 to 30, got 0");
    assert_invalid(engine.encode(&[1.0], 31, "amplitude"), "from 1 to 30, got 31");
    assert_invalid(engine.encode(&[1.0], usize::MAX, "iqp"), "from 1 to 30");
    assert_invalid(engine.encode(&[1.0], 1, "fourier"), "unknown encoding 'fourier'");
    assert_invalid(engine.encode(&[1.0; 784], 9, "amplitude"), "exceeds state vector size 512: use num_qubits=10");
    assert_invalid(engine.encode(&[1.0; 6], 4, "angle"), "angle expects 4 values per row, got 6");
    assert_invalid(engine.encode_batch(&[1.0; 5], 3, 2, 1, "amplitude"), "5 values are not 3 rows of 2");
    assert_invalid(engine.encode_batch(&[1.0, 1.0, 0.0, 0.0], 2, 2, 1, "amplitude"), "row 1 has zero norm");
    assert_invalid(engine.encode_batch_f32(&[1.0, 1.0, 1.0, f32::NAN], 2, 2, 2, "phase"), "row 1, column 1 is nan");
    for index in [-1.0, 2.5, 4.0] {
        assert_invalid(engine.encode(&[3.0, index], 2, "basis"), &format!("row 1, column 0 is {index}"));
    }
    assert_states(&engine.encode(&[3.0, 4.0], 1, "amplitude").unwrap(), &[0.6, 0.8].map(Into::into), "after errors");
}

fn impossible_sizes_are_refused(device: Device) {
    let engine = QdpEngine::on_device(device, Precision::Float64);
    let refusal = engine.encode(&[0.0; 1024], 30, "basis");
    let named = matches!(&refusal, Err(MahoutError::MemoryAllocation(why)) if why.contains(&(1u64 << 44).to_string()));
    assert!(named, "{refusal:?}");
    // These counts wrap around to the slice's length.
    assert_invalid(engine.encode_batch(&[1.0; 2], (1 << 63) + 1, 2, 1, "amplitude"), "are not");
    assert_invalid(engine.encode_batch(&[], 1 << 62, 4, 2, "amplitude"), "are not");
}

fn threads_share_an_engine(device: Device) {
    let engine = &QdpEngine::on_device(device, Precision::Float32);
    std::thread::scope(|scope| {
        for thread in 0..8 {
            scope.spawn(move || {
                let (method, n) = (METHODS[thread % 6], 11 - thread);
                let batch = Batch::new(method, n, 9);
                for _ in 0..20 {
                    assert_states(
                        &engine.encode_batch(&batch.values, 9, batch.width, n, method).unwrap(),
                        &batch.states,
                        method,
                    );
                }
            });
        }
    });
}

#[test]
fn constructors_give_their_device_and_precision() {
    let engine = QdpEngine::new_cpu(Precision::Float64);
    assert_eq!((engine.precision(), engine.device().place()), (Precision::Float64, Place::Host));
    let refused = matches!(QdpEngine::new(0), Err(MahoutError::Cuda(why)) if why.contains("not available"));
    assert_eq!(refused, Device::cuda_count().is_err());
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_constructors_give_their_device_and_precision() {
    let engine = QdpEngine::new(0).unwrap();
    assert_eq!((engine.precision(), engine.device().place()), (Precision::Float32, Place::Cuda(0)));
    assert_eq!(QdpEngine::new_with_precision(0, Precision::Float64).unwrap().precision(), Precision::Float64);
    assert_invalid(QdpEngine::new(usize::MAX), "there is no CUDA device");
}

#[test]
fn a_callers_slice_is_filled_if_it_fits() {
    let (engine, batch) = (QdpEngine::new_cpu(Precision::Float64), Batch::new("iqp", 3, 2));
    let (plan, rows) = (Encoding::Iqp.plan(3, 6).unwrap(), Rows::from_slice(&batch.values, 2, 6).unwrap());
    let fill = |out: &mut [Complex64], n| {
        engine.encode_into(&plan, &rows, StatesMut::from_slice(out, n)?, EncodeOptions::default())
    };
    let mut out = [Complex64::ONE; 16];
    assert_invalid(fill(&mut out[..8], 3), "shape (2, 8), got (1, 8)");
    assert_invalid(fill(&mut out, 2), "shape (2, 8), got (4, 4)");
    assert_invalid(fill(&mut out[..15], 3), "not whole states");
    fill(&mut out, 3).unwrap();
    assert_parts(bytemuck::cast_slice(&out), &batch.states, 3, Precision::Float64, "a slice");
}

#[test]
fn encoders_name_and_describe_themselves() {
    let encoders: [&dyn QuantumEncoder; 6] =
        [&AmplitudeEncoder, &AngleEncoder, &BasisEncoder, &PhaseEncoder, &IqpEncoder::full(), &IqpEncoder::z_only()];
    for (encoder, method) in encoders.into_iter().zip(METHODS) {
        let found = get_encoder(&method.to_uppercase()).unwrap();
        assert_eq!((encoder.name(), found.name(), found.description()), (method, method, encoder.description()));
        assert!(encoder.description().to_lowercase().starts_with(method.trim_end_matches("-z")));
    }
    assert_invalid(get_encoder("fourier").map(|encoder| encoder.name()), "use one of amplitude, angle");
}

#[test]
fn the_estimate_counts_states_and_rows() {
    assert_eq!(estimate_memory(&Encoding::Amplitude, 10, 3, Precision::Float32).unwrap(), 3 * 1024 * (8 + 4));
    assert_eq!(estimate_memory(&Encoding::Iqp, 4, 2, Precision::Float64).unwrap(), 2 * (16 * 16 + 10 * 8));
    let wrapped = estimate_memory(&Encoding::Basis, 30, 1 << 31, Precision::Float32);
    assert!(matches!(wrapped, Err(MahoutError::MemoryAllocation(_))), "{wrapped:?}");
}

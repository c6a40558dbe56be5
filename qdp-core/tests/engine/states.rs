//! Owned batches of states.

use qdp_core::{Device, GpuStateVector, MahoutError, Place, Precision, QdpEngine};

use crate::support::{Batch, PRECISIONS, assert_invalid, assert_states};

on_each_device!(new_states_are_zero_even_in_reused_memory, impossible_shapes_are_refused, precision_converts_both_ways);

fn new_states_are_zero_even_in_reused_memory(device: Device) {
    for precision in PRECISIONS {
        drop(QdpEngine::on_device(device, precision).encode_batch(&[0.5; 51], 3, 17, 17, "phase").unwrap());
        let states = GpuStateVector::new_batch(&device, 3, 17, precision).unwrap();
        assert_eq!((states.num_samples(), states.num_qubits(), states.size_elements()), (3, 17, 3 << 17));
        assert_eq!(states.ptr_f32().is_some(), precision == Precision::Float32);
        assert_eq!(states.ptr_f64().is_some(), precision == Precision::Float64);
        assert!(states.to_vec_f64().unwrap().iter().all(|&part| part == 0.0));
        assert_eq!(GpuStateVector::new(&device, 1, precision).unwrap().to_vec_f32().unwrap(), [0.0; 4]);
    }
}

fn impossible_shapes_are_refused(device: Device) {
    assert_invalid(GpuStateVector::new(&device, 0, Precision::Float32), "from 1 to 30");
    assert_invalid(GpuStateVector::new(&device, 64, Precision::Float32), "from 1 to 30");
    assert_invalid(GpuStateVector::new_batch(&device, 0, 4, Precision::Float32), "at least one");
    for (rows, qubits) in [(1 << 20, 30), (1 << 31, 30), ((1 << 59) - 1, 1), (1 << 63, 1), (usize::MAX, 30)] {
        let refusal = GpuStateVector::new_batch(&device, rows, qubits, Precision::Float32);
        assert!(
            matches!(refusal, Err(MahoutError::MemoryAllocation(_))),
            "{rows} rows of {qubits} qubits: {refusal:?}"
        );
    }
}

fn precision_converts_both_ways(device: Device) {
    for (n, rows) in [(1, 1), (3, 37), (12, 5)] {
        let (engine, batch) = (QdpEngine::on_device(device, Precision::Float64), Batch::new("phase", n, rows));
        let wide = engine.encode_batch(&batch.values, rows, n, n, "phase").unwrap();
        let narrow = wide.to_precision(Precision::Float32).unwrap();
        assert_eq!((narrow.precision(), narrow.device().place()), (Precision::Float32, device.place()));
        assert_states(&narrow, &batch.states, "narrowed");
        let rounded: Vec<_> = wide.to_vec_f64().unwrap().into_iter().map(|part| f64::from(part as f32)).collect();
        assert!(narrow.to_precision(Precision::Float64).unwrap().to_vec_f64().unwrap() == rounded, "{n} qubits");
        assert_eq!(wide.to_precision(Precision::Float64).unwrap().ptr_f64(), wide.ptr_f64());
        assert_eq!(wide.to_host().unwrap().device().place(), Place::Host);
    }
}

//! The entries for device pointers.

use std::ffi::c_void;
use std::ptr::null;

use cudarc::driver::result;
use qdp_core::{Precision, QdpEngine};

use crate::support::{Batch, METHODS, Memory, PRECISIONS, assert_invalid, assert_states, context, gpu};

#[test]
#[ignore = "needs a GPU"]
fn every_entry_gives_the_circuits_states() {
    let gpu = gpu();
    let owner = context().new_stream().unwrap();
    let stream: *mut c_void = owner.cu_stream().cast();
    for (method, precision) in METHODS.into_iter().flat_map(|method| PRECISIONS.map(|precision| (method, precision))) {
        let (engine, batch) = (QdpEngine::on_device(gpu, precision), Batch::new(method, 5, 3));
        let memory = (Memory::holding(gpu.place(), &batch.values), Memory::holding(gpu.place(), &batch.narrow()));
        let (wide, narrow, width) = (memory.0.start.cast::<c_void>(), memory.1.start.cast::<f32>(), batch.width);
        // SAFETY: both copies hold three rows and outlive the calls, as does the stream.
        let results = unsafe {
            let mut results = vec![
                (1, engine.encode_from_gpu_ptr(wide, width, 5, method)),
                (1, engine.encode_from_gpu_ptr_with_stream(wide, width, 5, method, stream)),
                (3, engine.encode_batch_from_gpu_ptr(wide, 3, width, 5, method)),
                (3, engine.encode_batch_from_gpu_ptr_with_stream(wide, 3, width, 5, method, stream)),
                (3, engine.encode_batch_from_device(narrow, 3, width, 5, method, stream)),
            ];
            if method == "amplitude" {
                results.extend([
                    (1, engine.encode_from_gpu_ptr_f32(narrow, width, 5)),
                    (1, engine.encode_from_gpu_ptr_f32_with_stream(narrow, width, 5, stream)),
                    (3, engine.encode_batch_from_gpu_ptr_f32(narrow, 3, width, 5)),
                    (3, engine.encode_batch_from_gpu_ptr_f32_with_stream(narrow, 3, width, 5, stream)),
                ]);
            }
            results
        };
        for (entry, (rows, states)) in results.into_iter().enumerate() {
            let case = format!("{method}, entry {entry}");
            let states = states.unwrap_or_else(|error| panic!("{case}: {error}"));
            assert_eq!(states.precision(), precision, "{case}");
            assert_states(&states, &batch.states[..rows * 32], &case);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn input_is_read_after_the_work_on_its_stream() {
    let gpu = gpu();
    let (engine, batch) = (QdpEngine::on_device(gpu, Precision::Float32), Batch::new("amplitude", 4, 1));
    let (source, input) = (Memory::holding(gpu.place(), &batch.narrow()), Memory::poisoned(gpu.place(), 64));
    let (owner, ballast) = (context().new_stream().unwrap(), Memory::unwritten(gpu.place(), 1 << 28));
    let stream = owner.cu_stream();
    // SAFETY: each range lies within its memory, which outlives the work.
    let states = unsafe {
        // The first launch of a kernel loads it, which waits for every stream.
        engine.encode_from_gpu_ptr_f32(input.start.cast(), 16, 4).unwrap();
        (0..100).for_each(|_| result::memset_d8_async(ballast.start as u64, 0, 1 << 28, stream).unwrap());
        result::memcpy_dtod_async(input.start as u64, source.start as u64, 64, stream).unwrap();
        engine.encode_from_gpu_ptr_f32_with_stream(input.start.cast(), 16, 4, stream.cast())
    };
    assert_states(&states.unwrap(), &batch.states, "behind slow work");
}

#[test]
#[ignore = "needs a GPU"]
fn wrong_pointers_and_sizes_are_refused() {
    let gpu = gpu();
    let (engine, host) = (QdpEngine::on_device(gpu, Precision::Float32), [3.0f32, 4.0, 0.0, 0.0]);
    let memory = Memory::holding(gpu.place(), &host);
    let pointer = memory.start.cast::<f32>();
    // SAFETY: each call is refused before it reads anything but the four values.
    unsafe {
        assert_invalid(engine.encode_from_gpu_ptr(null(), 2, 1, "amplitude"), "null");
        assert_invalid(engine.encode_from_gpu_ptr_f32(null(), 2, 1), "null");
        assert_invalid(engine.encode_from_gpu_ptr_f32(host.as_ptr(), 2, 1), "not a pointer to device memory");
        assert_invalid(engine.encode_from_gpu_ptr_f32(pointer, 0, 1), "empty");
        assert_invalid(engine.encode_batch_from_gpu_ptr_f32(pointer, 0, 2, 1), "empty");
        assert_invalid(engine.encode_batch_from_gpu_ptr_f32(pointer, 2, 0, 1), "empty");
        assert_invalid(engine.encode_batch_from_gpu_ptr_f32(pointer, 1 << 30, 2, 1), "allocation ends");
        assert_invalid(engine.encode_batch_from_gpu_ptr_f32(pointer, 1 << 62, 2, 1), "too large");
        assert_invalid(engine.encode_from_gpu_ptr_f32(pointer.byte_add(1), 2, 1), "aligned to 4 bytes");
        assert_invalid(engine.encode_batch_from_gpu_ptr_f32(pointer, 2, 2, 1), "row 1 has zero norm");
        if let Ok(other) = QdpEngine::new(1) {
            assert_invalid(other.encode_from_gpu_ptr_f32(pointer, 2, 1), "is on device 0");
        }
        assert_states(
            &engine.encode_from_gpu_ptr_f32(pointer, 2, 1).unwrap(),
            &[0.6, 0.8].map(Into::into),
            "after errors",
        );
    }
}

#[test]
fn a_cpu_engine_refuses_pointers() {
    let host = [3.0f32, 4.0];
    // SAFETY: the call is refused before it reads.
    let refusal = unsafe { QdpEngine::new_cpu(Precision::Float32).encode_from_gpu_ptr_f32(host.as_ptr(), 2, 1) };
    assert_invalid(refusal, "a CPU engine");
}

//! Exports, and the structs as dlpack.h lays them out.

use std::mem::offset_of;

use qdp_core::dlpack::{DLDataType, DLDevice, DLManagedTensor, DLManagedTensorVersioned, DLTensor, dlpack_deleter};
use qdp_core::{Device, Place, QdpEngine};

use crate::support::{Batch, PRECISIONS, assert_parts, read_reals};

on_each_device!(an_export_describes_the_states_and_keeps_them);

fn an_export_describes_the_states_and_keeps_them(device: Device) {
    for (precision, bits) in PRECISIONS.into_iter().zip([64, 128]) {
        let (engine, batch) = (QdpEngine::on_device(device, precision), Batch::new("angle", 16, 3));
        let states = engine.encode_batch(&batch.values, 3, 16, 16, "angle").unwrap();
        let (first, second) = (states.to_dlpack(), states.to_dlpack());
        let start: *mut u8 = states.ptr_f32().map_or_else(|| states.ptr_f64().unwrap().cast(), |start| start.cast());
        drop(states);
        // SAFETY: each export is deleted once, and the second is only read before that.
        unsafe {
            (*first).deleter.unwrap()(first);
            // This would take over the memory if it had been let go.
            let _later = engine.encode_batch(&[0.0; 3], 3, 1, 16, "basis").unwrap();
            let tensor = &(*second).dl_tensor;
            let device_type = if device.place() == Place::Host { 1 } else { 2 };
            assert_eq!((tensor.data.cast(), tensor.byte_offset, tensor.ndim), (start, 0, 2));
            assert_eq!(tensor.device, DLDevice { device_type, device_id: 0 });
            assert_eq!(tensor.dtype, DLDataType { code: 5, bits, lanes: 1 });
            assert_eq!([*tensor.shape.cast::<[i64; 2]>(), *tensor.strides.cast()], [[3, 1 << 16], [1 << 16, 1]]);
            let parts = read_reals(device.place(), start, (3 << 16) * precision.amplitude_bytes(), precision);
            assert_parts(&parts, &batch.states, 16, precision, "an export");
            let address = second.expose_provenance();
            std::thread::spawn(move || dlpack_deleter(std::ptr::with_exposed_provenance_mut(address))).join().unwrap();
            dlpack_deleter(std::ptr::null_mut());
        }
    }
}

#[test]
fn the_structs_have_the_layout_of_the_header() {
    macro_rules! layout {
        ($type:ty: $($field:ident),*) => { [$(offset_of!($type, $field),)* size_of::<$type>()] };
    }
    assert_eq!(
        layout!(DLTensor: data, device, ndim, dtype, shape, strides, byte_offset),
        [0, 8, 16, 20, 24, 32, 40, 48]
    );
    assert_eq!(layout!(DLManagedTensor: dl_tensor, manager_ctx, deleter), [0, 48, 56, 64]);
    assert_eq!(
        layout!(DLManagedTensorVersioned: version, manager_ctx, deleter, flags, dl_tensor),
        [0, 8, 16, 24, 32, 80]
    );
}

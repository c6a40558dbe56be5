//! Seeded fuzzing of the arithmetic that turns shapes and strides into rows.

use std::ptr::null_mut;

use qdp_core::dlpack::{DLDataType, DLDevice, DLTensor};
use qdp_core::{DType, Device, EncodeOptions, Encoding, MahoutError, Place, Precision, QdpEngine, Rows};
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::oracle;
use crate::support::{Memory, assert_states, bytes_of, rng, sample};

on_each_device!(any_strides_read_the_values_that_they_reach);

const EDGES: [i64; 14] = [0, 1, 1, 2, 3, -1, 8, 1 << 20, 1 << 31, 1 << 32, 1 << 40, 1 << 60, i64::MAX, i64::MIN];

fn tensor(data: *mut u8, place: Place, dtype: DType, shape: &mut [i64], strides: Option<&mut [i64]>) -> DLTensor {
    DLTensor {
        data: data.cast(),
        device: place.into(),
        ndim: shape.len() as i32,
        dtype: dtype.into(),
        shape: shape.as_mut_ptr(),
        strides: strides.map_or(null_mut(), <[i64]>::as_mut_ptr),
        byte_offset: 0,
    }
}

fn any_strides_read_the_values_that_they_reach(device: Device) {
    const MIDDLE: i64 = 256;
    let (engine, mut rng) = (QdpEngine::on_device(device, Precision::Float64), rng(1));
    for &dtype in DType::ALL {
        let values = sample(&Encoding::Amplitude, 1, 2 * MIDDLE as usize, dtype);
        let bytes = bytes_of(values.iter().copied(), dtype);
        for place in [Place::Host, device.place()] {
            let memory = Memory::holding(place, &bytes);
            for _ in 0..30 {
                let mut shape: Vec<i64> = (0..rng.random_range(2..6)).map(|_| rng.random_range(1..5)).collect();
                // Small strides often let two axes merge.
                let mut strides: Vec<i64> = shape.iter().map(|_| rng.random_range(-4..=12)).collect();
                let reached = shape.iter().zip(&strides).fold(vec![MIDDLE], |starts, (&len, &stride)| {
                    starts.iter().flat_map(|start| (0..len).map(move |step| start + step * stride)).collect()
                });
                let reached: Vec<_> = reached.iter().map(|&at| values[at as usize]).collect();
                let (width, case) =
                    (reached.len() / shape[0] as usize, format!("{dtype:?} {shape:?} {strides:?} {place}"));
                let view = tensor(memory.start, place, dtype, &mut shape, Some(&mut strides));
                let view = DLTensor { byte_offset: MIDDLE as u64 * dtype.size() as u64, ..view };
                // SAFETY: indexing `values` showed that the view stays within the memory.
                let rows = unsafe { view.rows(false) }.unwrap();
                let n = Encoding::Amplitude.fewest_qubits(width).unwrap();
                let states =
                    engine.encode_rows(&Encoding::Amplitude.plan(n, width).unwrap(), &rows, EncodeOptions::default());
                assert_states(&states.unwrap(), &oracle::states(&Encoding::Amplitude, n, &reached, width), &case);
            }
        }
    }
}

#[test]
fn absurd_tensors_are_measured_exactly_or_refused() {
    let (mut rng, mut byte, mut accepted) = (rng(2), 0u8, 0);
    for _ in 0..200_000 {
        let (axes, dtype) = (rng.random_range(2..6), *DType::ALL.choose(&mut rng).unwrap());
        let [mut shape, mut strides] =
            [(); 2].map(|()| (0..axes).map(|_| *EDGES.choose(&mut rng).unwrap()).collect::<Vec<_>>());
        let strided = rng.random();
        let view =
            tensor(&raw mut byte, Place::Host, dtype, &mut shape, if strided { Some(&mut strides) } else { None });
        // SAFETY: the view's values are never read.
        let measured = unsafe { view.rows(false) }.map(|rows| (rows.len() as i128, rows.width() as i128));
        let count = |axes: &[i64]| axes.iter().fold(1i128, |count, &len| count.saturating_mul(len.into()));
        let steps = shape.iter().zip(&strides).map(|(&len, &stride)| (i128::from(len) - 1) * i128::from(stride).abs());
        let reach = if strided && count(&shape) > 0 { steps.fold(0, i128::saturating_add) } else { 0 };
        let fits = count(&shape).max(reach).saturating_mul(dtype.size() as i128) <= isize::MAX as i128;
        let (valid, case) =
            (fits && shape.iter().all(|&len| len >= 0), || format!("{dtype:?} {shape:?} {strides:?} {strided}"));
        match measured {
            Ok(measured) => {
                assert!(valid && measured == (shape[0].into(), count(&shape[1..])), "{} gave {measured:?}", case());
                accepted += 1;
            }
            Err(MahoutError::InvalidInput(_) | MahoutError::DLPack(_)) => {
                assert!(!valid || count(&shape) == 0, "{} was refused", case());
            }
            Err(error) => panic!("{} gave {error:?}", case()),
        }
    }
    assert!(accepted > 10_000, "only {accepted} were accepted");
}

#[test]
fn unknown_devices_and_types_are_refused() {
    let (mut rng, mut value, mut shape) = (rng(3), 0u128, [1, 1]);
    for _ in 0..20_000 {
        let device = DLDevice { device_type: rng.random_range(-1..18), device_id: rng.random_range(-1..2) };
        let (code, bits, lanes) = (rng.random_range(0..9), 8 * rng.random_range(0..=16), rng.random_range(0..3));
        let view = tensor((&raw mut value).cast(), Place::Host, DType::Bool, &mut shape, None);
        let view = DLTensor { device, dtype: DLDataType { code, bits, lanes }, ..view };
        let known_device = matches!((device.device_type, device.device_id), (1 | 3, _) | (2 | 13, 0..));
        let known_type = matches!((code, bits), (0 | 1, 8) | (0..=2, 16 | 32 | 64) | (4, 16) | (5, 64 | 128) | (6, 8));
        // SAFETY: the view's value is never read.
        let size = unsafe { view.rows(false) }.ok().map(|rows| rows.dtype().size());
        assert_eq!(size, (known_device && known_type && lanes == 1).then_some(usize::from(bits / 8)), "{view:?}");
    }
}

#[test]
fn a_slice_is_only_viewed_as_rows_that_cover_it() {
    let edges = EDGES.map(|edge| edge as usize);
    for (rows, width) in edges.into_iter().flat_map(|rows| edges.map(|width| (rows, width))) {
        for values in [&[][..], &[1.0; 6]] {
            let covers = rows as u128 * width as u128 == values.len() as u128;
            let viewed = Rows::from_slice(values, rows, width).is_ok();
            assert!(viewed == covers || (covers && values.is_empty()), "{} values as {rows} by {width}", values.len());
        }
    }
}

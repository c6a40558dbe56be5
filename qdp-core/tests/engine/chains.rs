//! The overlaps of chains of random tensors and their gradients, on memory of exactly the size that they need.

use num_complex::Complex64;
use qdp_core::chains::{Chain, Site};
use qdp_core::{Contraction, DType, Device, Output, Place, Precision, Stream};
use rand::RngExt;

use crate::support::{Memory, assert_invalid, bytes_of, rng};

on_each_device!(overlaps_and_gradients_at_each_route);

/// Sites of one qubit with these bonds between them, laid out from the last to the first.
fn sites_with(bonds: &[u8]) -> Vec<Site> {
    let (cuts, mut end) = ([&[0], bonds, &[0]].concat(), 0);
    let placed = |cut: &[u8]| {
        end += 2 << (cut[0] + cut[1]);
        Site(end - (2 << (cut[0] + cut[1])), [1, cut[0], cut[1]])
    };
    let mut sites: Vec<_> = cuts.windows(2).rev().map(placed).collect();
    sites.reverse();
    sites
}

/// Each amplitude is a product of matrices.
fn state_of(sites: &[Site], row: &[Complex64]) -> Vec<Complex64> {
    sites.iter().fold(vec![Complex64::ONE], |so_far, &Site(start, [_, left, right])| {
        let slices = row[start..].chunks(1 << (left + right)).take(2);
        let pairs = slices.flat_map(|slice| so_far.chunks(1 << left).map(move |open| (slice, open)));
        let entries = pairs.flat_map(|pair| (0..1 << right).map(move |column| (pair, column)));
        entries
            .map(|((slice, open), column)| {
                open.iter().zip(slice.chunks(1 << right)).map(|(a, line)| a * line[column]).sum()
            })
            .collect()
    })
}

fn dot(a: &[Complex64], b: &[Complex64]) -> Complex64 {
    a.iter().zip(b).map(|(a, b)| a.conj() * b).sum()
}

fn complex(parts: &[f64]) -> Vec<Complex64> {
    parts.chunks(2).map(|part| Complex64::new(part[0], part[1])).collect()
}

fn overlaps_and_gradients_at_each_route(device: Device) {
    // The three narrow kernels, several teams in a block, and a bond too wide for shared memory. The last number is the
    // budget, which with 0 allows one lane.
    let cases: [(&[u8], _, _); 6] = [
        (&[0, 0], [18, 3], 1 << 20),
        (&[1, 0], [3, 17], 0),
        (&[1, 2, 2], [19, 2], 1 << 20),
        (&[3, 2], [3, 2], 1 << 20),
        (&[1, 4], [2, 1], 0),
        (&[7], [1, 1], 0),
    ];
    for (bonds, counts, budget) in cases {
        for precision in [Precision::Float32, Precision::Float64] {
            check(&device, &sites_with(bonds), counts, precision, budget);
        }
    }
}

fn check(device: &Device, sites: &[Site], counts: [usize; 2], precision: Precision, budget: usize) {
    let (chain, place, mut rng, stream) =
        (Chain::new(sites.into()), device.place(), rng(sites.len()), Stream::default());
    let (contraction, length, dtype) =
        (Contraction::new(device, &chain).unwrap(), chain.length(), precision.complex_dtype());
    // Eighths are exact in both precisions.
    let mut eighths = || f64::from(rng.random_range(-8..=8)) / 8.0;
    let [a, b, direction, seeds] = [counts[0] * length, counts[1] * length, length, counts[0] * counts[1]]
        .map(|len| (0..len).map(|_| Complex64::new(eighths(), eighths())).collect::<Vec<_>>());
    let stored = [&a, &b, &seeds].map(|values| Memory::holding(place, &bytes_of(values.iter().copied(), dtype)));
    let sides = [0, 1].map(|side| stored[side].rows(dtype, 0, [counts[side], length]));
    let states = [&a, &b].map(|rows| rows.chunks(length).map(|row| state_of(sites, row)).collect::<Vec<_>>());

    let filled = |dtype: DType, shape: [usize; 2], counts, backward, fill: &dyn Fn(Output)| {
        let bytes = contraction.workspace_bytes(counts, precision, backward, budget);
        let workspace = (bytes > 0).then(|| Memory::unwritten(place, bytes));
        let memory = Memory::poisoned(place, dtype.size() * shape[0] * shape[1]);
        let lent = workspace.as_ref().map(|own| own.rows(DType::UInt8, 0, [1, bytes]));
        // SAFETY: the memory is ours, and is only read once the work has run.
        fill(unsafe { Output::from_view(&memory.rows(dtype, 0, shape), lent.as_ref()) }.unwrap());
        memory.reals(precision)
    };
    let assert_near = |found: Complex64, wanted: Complex64, size: f64| {
        let bound = size * if precision == Precision::Float32 { 1e-5 } else { 1e-13 };
        assert!((found - wanted).norm() <= bound, "{sites:?}, {precision:?}: {found} is not {wanted}");
    };
    let size = states.iter().flatten().map(|state| dot(state, state).re).fold(0.0, f64::max);

    let overlaps = filled(dtype, counts, counts, false, &|out| {
        contraction.overlaps(&sides[0], Some(&sides[1]), out, stream).unwrap()
    });
    for (entry, &found) in complex(&overlaps).iter().enumerate() {
        assert_near(found, dot(&states[0][entry / counts[1]], &states[1][entry % counts[1]]), size);
    }
    let square = [counts[0]; 2];
    let squares = filled(precision.real_dtype(), square, square, false, &|out| {
        contraction.overlaps(&sides[0], None, out, stream).unwrap()
    });
    for (entry, &found) in squares.iter().enumerate() {
        assert_near(
            found.into(),
            dot(&states[0][entry / counts[0]], &states[0][entry % counts[0]]).norm_sqr().into(),
            size * size,
        );
    }

    let of_overlaps = stored[2].rows(dtype, 0, counts);
    let gradient = filled(dtype, [counts[1], length], counts, true, &|out| {
        contraction.gradient([&sides[0], &sides[1]], &of_overlaps, out, stream).unwrap()
    });
    // A state is linear in each tensor.
    for (j, (row, gradient)) in b.chunks(length).zip(complex(&gradient).chunks(length)).enumerate() {
        for &Site(start, [_, left, right]) in sites {
            let (span, mut moved) = (start..start + (2 << (left + right)), row.to_vec());
            moved[span.clone()].copy_from_slice(&direction[span.clone()]);
            let change = state_of(sites, &moved);
            let wanted = (0..counts[0]).map(|i| seeds[i * counts[1] + j].conj() * dot(&states[0][i], &change)).sum();
            assert_near(dot(&gradient[span.clone()], &direction[span]), wanted, size * counts[0] as f64);
        }
    }
    if place == Place::Host {
        filled(dtype, [counts[0], counts[1] + 1], counts, false, &|out| {
            assert_invalid(contraction.overlaps(&sides[0], Some(&sides[1]), out, stream), "do not fit")
        });
    }
}

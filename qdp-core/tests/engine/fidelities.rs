//! The tensor cores' kernels, on memory of exactly the size that they need.

use num_complex::Complex64;
use qdp_core::{DType, Encoding, FidelityTile, Output, Place, Precision, QdpEngine, Stream};

use crate::support::{Memory, assert_invalid, bytes_of, gpu, sample};

const PLACE: Place = Place::Cuda(0);
const WIDTH: usize = 70;

fn output(memory: &Memory, dtype: DType, shape: [usize; 2]) -> Output<'_> {
    // SAFETY: the memory is ours, and is only read once the work has run.
    unsafe { Output::from_view(&memory.rows(dtype, 0, shape), None) }.unwrap()
}

/// Rows that share a part, so that their fidelities are far from 0.
fn states(rows: usize, is_real: bool) -> Vec<Complex64> {
    let dtype = if is_real { DType::Float32 } else { DType::Complex64 };
    let mut values: Vec<_> =
        sample(&Encoding::Amplitude, 7, rows * WIDTH, dtype).iter().map(|value| value + 5.0).collect();
    for row in values.chunks_mut(WIDTH) {
        let norm = row.iter().map(Complex64::norm_sqr).sum::<f64>().sqrt();
        row.iter_mut().for_each(|value| *value /= norm);
    }
    values
}

/// Fills a symmetric matrix as two tiles on its diagonal and one above it.
#[test]
#[ignore = "needs a GPU"]
fn tiles_of_a_symmetric_matrix() {
    let (engine, stream) = (QdpEngine::on_device(gpu(), Precision::Float32), Stream::default());
    // Each side of square, for real and for complex states.
    let small = [(false, 1, [1, 70]), (true, 2, [65, 3])];
    let medium = [(false, 1, [450, 33]), (true, 3, [2, 260])];
    for (is_real, slabs, counts) in [small, medium, [(false, 3, [520, 9]), (true, 1, [5, 900])]].concat() {
        let (rows, parts) = (counts[0] + counts[1], if is_real { 1 } else { 2 });
        let (exact, width) = (states(rows, is_real), (parts * WIDTH).div_ceil(32) * 64);
        let stored = Memory::holding(PLACE, &bytes_of(exact.iter().copied(), DType::Complex64));
        let (factor, matrix) = (Memory::unwritten(PLACE, 2 * rows * width), Memory::poisoned(PLACE, 4 * rows * rows));
        let whole = output(&factor, DType::Float16, [rows, width]);
        engine.split_states(&stored.rows(DType::Complex64, 0, [rows, WIDTH]), is_real, whole, stream).unwrap();
        for blocks in [[0, 0], [0, 1], [1, 1]] {
            let (corner, entries) = (blocks.map(|block| block * counts[0]), counts[blocks[0]] * counts[blocks[1]]);
            let partials = Memory::unwritten(PLACE, 4 * slabs * parts * entries);
            let tile = |corner| FidelityTile {
                factors: blocks
                    .map(|block| factor.rows(DType::Float16, block * counts[0] * width, [counts[block], width])),
                is_real,
                matrix: output(&matrix, DType::Float32, [rows, rows]),
                corner,
                is_symmetric: true,
                partials: (slabs > 1).then(|| output(&partials, DType::Float32, [slabs, parts * entries])),
            };
            assert_invalid(engine.write_fidelities(tile([rows, 0]), stream), "do not fit");
            engine.write_fidelities(tile(corner), stream).unwrap();
        }
        let (found, state) = (matrix.reals(Precision::Float32), |row: usize| &exact[row * WIDTH..][..WIDTH]);
        for (row, column) in (0..rows * rows).map(|entry| (entry / rows, entry % rows)) {
            let overlap: Complex64 = state(row).iter().zip(state(column)).map(|(a, b)| a.conj() * b).sum();
            let value = found[row * rows + column];
            assert!((value - overlap.norm_sqr()).abs() < 2e-6, "{counts:?}: entry {row}, {column} is {value}");
            assert_eq!(value, if row == column { 1.0 } else { found[column * rows + row] });
        }
    }
}

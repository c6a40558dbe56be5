//! Launches the kernels that multiply two blocks of states, after checking their arrays.

use qdp_kernels::args::{self, FACTOR_STEP};
use qdp_kernels::gemm::{GEMM_PARTIAL_ENTRIES, Gemm, GemmAxis, GemmMatrix};

use super::kernels::Grid;
use super::{Gpu, gemm};
use crate::array::{Axis, FidelityTile, MatrixProduct, Output, Place, Rows, Stream};
use crate::base::dtype::{DType, Precision};
use crate::base::error::{Result, invalid};

/// Each kernel's name, and the side of a block's square. A smaller square ends sooner, but reads more for each entry.
const LARGER: [(&str, usize); 2] = [("_large", 128), ("_medium", 64)];
const SMALL: (&str, usize) = ("_small", 32);
/// Three buffers of a padded step, for a row of each factor. On Hopper, the padding is room to align them.
const SHARED_BYTES_PER_ROW: usize = 3 * 2 * 144;
/// With fewer squares than this, most multiprocessors would have none.
const FEWEST_SQUARES: usize = 64;
const THREADS: usize = 256;

fn require(fits: bool) -> Result<()> {
    fits.then_some(()).ok_or_else(|| invalid!("the arrays of a product do not fit in device, dtype, shape or layout"))
}

impl Gpu {
    /// The kernels read 16 bytes at a time, and count rows in 32 bits.
    fn can_read(&self, array: &Rows, dtype: DType, multiple: usize) -> bool {
        (array.place(), array.dtype(), array.start.addr() % 16) == (Place::Cuda(self.ordinal), dtype, 0)
            && array.is_packed()
            && array.width().is_multiple_of(multiple)
            && [array.len(), array.width() / multiple].iter().all(|count| (1..=1 << 30).contains(count))
    }

    fn can_write(&self, array: &Output, dtype: DType) -> bool {
        (array.place, array.dtype) == (Place::Cuda(self.ordinal), dtype)
    }

    pub(super) fn launch_split(&self, states: &Rows, is_real: bool, factor: &Output, stream: Stream) -> Result<()> {
        let steps = factor.width / FACTOR_STEP;
        require(
            self.can_read(states, DType::Complex64, 2)
                && self.can_write(factor, DType::Float16)
                && (factor.num_rows, factor.width % FACTOR_STEP, factor.start.addr() % 16) == (states.len(), 0, 0)
                && (1..=1 << 26).contains(&steps),
        )?;
        let args = args::Split {
            states: states.row_address(0),
            factor: factor.row_address(0),
            count: states.len() as u64,
            amplitudes: states.width() as u32,
            steps: steps as u32,
            is_real: is_real.into(),
        };
        let (_entered, grid) = (self.context.enter()?, Grid::covering(states.len() * steps * 8, THREADS));
        // SAFETY: each step gets eight threads, and the arrays were just checked.
        unsafe {
            self.kernels.launch(self.kernels.find("split_states", Some(Precision::Float32), "")?, grid, &args, stream)
        }
    }

    /// Gives nothing unless it is complex64 on this GPU, with strides that are powers of two and keep its axes apart.
    fn matrix_of(&self, array: &Rows) -> Option<GemmMatrix> {
        let (&[columns], size) = (&array.columns[..], DType::Complex64.size()) else { return None };
        let axis = |own: Axis| {
            let stride =
                if own.len == 1 { 1 } else { usize::try_from(own.stride).ok().filter(|it| it % size == 0)? / size };
            let span = own.len.checked_next_power_of_two()?.checked_mul(stride).filter(|&span| span <= 1 << 30)?;
            (own.len > 0 && stride.is_power_of_two())
                .then(|| (GemmAxis::new(own.len, &[], stride.ilog2()), span - stride))
        };
        let ((down, of_rows), (across, of_columns)) = (axis(array.rows)?, axis(columns)?);
        let fits = (array.place(), array.dtype(), array.start.addr() % size)
            == (Place::Cuda(self.ordinal), DType::Complex64, 0);
        let matrix = GemmMatrix { start: array.row_address(0), axes: [down, across], ..GemmMatrix::default() };
        (fits && of_rows & of_columns == 0).then_some(matrix)
    }

    pub(super) fn launch_product(&self, product: &MatrixProduct, stream: Stream) -> Result<()> {
        let MatrixProduct { factors, conjugates_left, scale, result, partials } = product;
        let [Some(left), Some(right)] = factors.each_ref().map(|factor| self.matrix_of(factor)) else {
            return require(false);
        };
        let [[down, terms], [across, its_terms]] =
            [left, right].map(|factor| factor.axes.map(|axis| axis.len as usize));
        let has_room = |partials: &Output| {
            self.can_write(partials, DType::Complex64) && partials.num_rows * partials.width >= GEMM_PARTIAL_ENTRIES
        };
        require(
            terms == its_terms
                && self.can_write(result, DType::Complex64)
                && (result.num_rows, result.width) == (down, across.next_power_of_two())
                && down * result.width <= 1 << 30
                && has_room(partials),
        )?;
        let axes = [GemmAxis::new(down, &[], result.width.ilog2()), GemmAxis::new(across, &[], 0)];
        let args = Gemm {
            left: GemmMatrix { conjugates: u32::from(*conjugates_left), ..left },
            right,
            result: GemmMatrix { start: result.row_address(0), axes, ..GemmMatrix::default() },
            scale: *scale,
            partials: partials.row_address(0),
            ..Gemm::default()
        };
        let _entered = self.context.enter()?;
        // SAFETY: the arrays were just checked.
        unsafe { gemm::launch(&self.kernels, Precision::Float32, args, stream) }
    }

    fn check_tile(&self, tile: &FidelityTile) -> Result<()> {
        let FidelityTile { factors: [a, b], matrix, corner: [row, column], .. } = tile;
        let parts = if tile.is_real { 1 } else { 2 };
        let has_room = |partials: &Output| {
            self.can_write(partials, DType::Float32)
                && partials.width == parts * a.len() * b.len()
                && (1..=a.width() / FACTOR_STEP).contains(&partials.num_rows)
        };
        require(
            tile.factors.iter().all(|factor| self.can_read(factor, DType::Float16, FACTOR_STEP))
                && a.width() == b.width()
                && a.len().max(b.len()) * (a.width() / FACTOR_STEP) < 1 << 32
                && self.can_write(matrix, DType::Float32)
                && row.saturating_add(a.len()) <= matrix.num_rows
                && column.saturating_add(b.len()) <= matrix.width
                && (!tile.is_symmetric || (matrix.num_rows == matrix.width && (row != column || a.len() == b.len())))
                && tile.partials.as_ref().is_none_or(has_room),
        )
    }

    pub(super) fn launch_fidelities(&self, tile: &FidelityTile, stream: Stream) -> Result<()> {
        self.check_tile(tile)?;
        let FidelityTile { factors, matrix, corner: [row, column], partials, .. } = tile;
        let (counts, slabs) = (factors.each_ref().map(Rows::len), partials.as_ref().map_or(1, |all| all.num_rows));
        let address = |row: usize, column: usize| matrix.row_address(row) + (column * size_of::<f32>()) as u64;
        let args = args::Fidelities {
            factors: factors.each_ref().map(|factor| factor.row_address(0)),
            tile: address(*row, *column),
            mirror: if tile.is_symmetric { address(*column, *row) } else { 0 },
            partials: partials.as_ref().map_or(0, |partials| partials.row_address(0)),
            matrix_stride: matrix.width as u64,
            counts: counts.map(|count| count as u32),
            steps: (factors[0].width() / FACTOR_STEP) as u32,
            slabs: slabs as u32,
        };
        let squares = |side: usize| counts[0].div_ceil(side) * counts[1].div_ceil(side) * slabs;
        let suits = |&(_, side): &(&str, usize)| {
            counts.iter().all(|&count| count > side / 2)
                && squares(side) >= FEWEST_SQUARES
                && self.kernels.shared_bytes >= side * SHARED_BYTES_PER_ROW
        };
        let (variant, side) = LARGER.into_iter().find(suits).unwrap_or(SMALL);
        let shared_bytes = side * SHARED_BYTES_PER_ROW;
        let grid = Grid { blocks: squares(side), threads: 2 * side, shared_bytes, cluster_bits: 0 };
        let family = if tile.is_real { "fidelities_real" } else { "fidelities_complex" };
        let find = |variant| self.kernels.find(&[family, variant].concat(), None, "");
        let _entered = self.context.enter()?;
        // SAFETY: each square of each slab gets a block, and then each entry a thread. The arrays were just checked.
        unsafe {
            self.kernels.launch(find(variant)?, grid, &args, stream)?;
            if partials.is_some() {
                let grid = Grid::covering(counts[0] * counts[1], THREADS);
                self.kernels.launch(find("_of_slabs")?, grid, &args, stream)?;
            }
        }
        Ok(())
    }
}

//! NumPy's `.npy` files.

use std::fs::File;
use std::io::Seek;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use super::fault::Decoded;
use super::source::{Decoder, Opened};
use super::{Labels, ReadOptions};
use crate::dtype::DType;
use crate::error::invalid;

#[derive(Clone)]
struct Packed(Arc<File>, u64, usize);

impl Decoder for Packed {
    fn fill(&mut self, rows: Range<usize>, features: &mut [u8]) -> Decoded<Option<Labels>> {
        self.0.read_exact_at(features, self.1 + (rows.start * self.2) as u64)?;
        Ok(None)
    }
}

pub(super) fn open(path: &Path, _: &ReadOptions) -> Decoded<Opened> {
    let mut file = File::open(path)?;
    let header = npyz::NpyHeader::from_reader(&mut file)?;
    let (dtype, &[rows, width]) = (
        match (header.dtype().descr().as_str(), header.order()) {
            ("'<f4'", npyz::Order::C) => DType::Float32,
            ("'<f8'", npyz::Order::C) => DType::Float64,
            ("'<i8'", npyz::Order::C) => DType::Int64,
            (other, _) => return Err(invalid!("cannot read arrays of {other}").into()),
        },
        header.shape(),
    ) else {
        return Err(invalid!("the array is not 2-D").into());
    };
    let (rows, width, offset) = (rows as usize, width as usize, file.stream_position()?);
    let packed = Packed(Arc::new(file), offset, width * dtype.size());
    let step = ((4 << 20) / packed.2.max(1)).max(1);
    Ok(Opened {
        rows,
        width,
        dtype,
        columns: Vec::new(),
        one_dimensional: false,
        label_type: None,
        blocks: (0..rows).step_by(step).map(|start| start..rows.min(start + step)).collect(),
        max_readers: usize::MAX,
        start: Box::new(move |_| Ok(Box::new(packed.clone()))),
    })
}

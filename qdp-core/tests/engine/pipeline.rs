//! The pipeline through its public names.

use std::path::Path;
use std::sync::Arc;

use arrow_array::types::Float64Type;
use arrow_array::{ArrayRef, Int64Array, ListArray, RecordBatch};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use qdp_core::readers::{Labels, ReadOptions, open};
use qdp_core::{
    Device, EncodeOptions, Encoding, MahoutError, PipelineConfig, PipelineIterator, Precision, QdpEngine, Rows, Source,
    StateVector, Stream, compute_optimal_prefetch_depth,
};

on_each_device!(
    ranks_and_workers_see_every_row_once,
    synthetic_rows_give_unit_states,
    an_epoch_that_failed_never_looks_finished,
    dropping_an_epoch_lets_go_of_its_rows,
    a_file_of_one_axis_is_one_sample_except_for_basis,
    a_parquet_file_streams_into_one_batch_unless_it_is_interrupted
);

/// Row i is `[1, i]`.
fn values(rows: usize) -> Vec<f64> {
    (0..rows).flat_map(|row| [1.0, row as f64]).collect()
}

fn config(batch_size: usize) -> PipelineConfig {
    PipelineConfig { num_qubits: 1, batch_size, ..Default::default() }
}

fn assert_states_of(rows: impl ExactSizeIterator<Item = usize>, states: &StateVector) {
    assert_eq!(states.num_samples(), rows.len());
    for (row, state) in rows.zip(states.to_vec_f64().unwrap().chunks(4)) {
        let norm = (row as f64).hypot(1.0);
        let expected = [1.0 / norm, 0.0, row as f64 / norm, 0.0];
        assert!(state.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-12), "row {row} is {state:?}");
    }
}

/// Saves `values`, with each row's number as its label `y`.
fn save_parquet(path: &Path, rows: usize) {
    let x =
        ListArray::from_iter_primitive::<Float64Type, _, _>((0..rows).map(|row| Some([Some(1.0), Some(row as f64)])));
    let y = Int64Array::from_iter_values(0..rows as i64);
    let table = RecordBatch::try_from_iter([("x", Arc::new(x) as ArrayRef), ("y", Arc::new(y))]).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(30_000)).build();
    let mut writer =
        ArrowWriter::try_new(std::fs::File::create(path).unwrap(), table.schema(), Some(properties)).unwrap();
    writer.write(&table).unwrap();
    writer.close().unwrap();
}

#[test]
fn the_depth_is_256_mib_of_rows_within_bounds() {
    let depths = [(1 << 18, 64), (8, 64), (1 << 30, 64), (usize::MAX, 2), (0, 0)];
    assert_eq!(depths.map(|(bytes, rows)| compute_optimal_prefetch_depth(bytes, rows)), [16, 32, 1, 1, 32]);
}

fn ranks_and_workers_see_every_row_once(device: Device) {
    let (folder, rows) = (tempfile::tempdir().unwrap(), 150_001);
    let path = folder.path().join("rows.parquet");
    save_parquet(&path, rows);
    let file = open(&path, &ReadOptions { label: Some("y".into()), ..Default::default() }).unwrap();
    let sources = [(Source::from_vec(values(rows), 2).unwrap(), false), (Source::from_file(file), true)];
    let engine = QdpEngine::on_device(device, Precision::Float64);
    for ((source, labelled), shuffle) in sources.iter().flat_map(|source| [(source, false), (source, true)]) {
        let (mut seen, mut batches) = (Vec::new(), [0; 2]);
        for (rank, worker) in (0..2).flat_map(|rank| (0..3).map(move |worker| (rank, worker))) {
            let config = PipelineConfig { shuffle, shard: (rank, 2), worker: (worker, 3), ..config(1000) };
            for batch in PipelineIterator::new(engine.clone(), source.clone(), &config).unwrap() {
                let batch = batch.unwrap();
                assert_states_of(batch.rows.iter().copied(), &batch.states);
                let labels = batch.rows.iter().flat_map(|&row| (row as i64).to_ne_bytes()).collect();
                assert_eq!(batch.labels, labelled.then_some(Labels::Numbers(labels)));
                seen.extend(batch.rows);
                batches[rank] += 1;
            }
        }
        seen.sort_unstable();
        assert!(seen.into_iter().eq(0..rows));
        assert_eq!(batches, [76, 76]);
    }
}

fn synthetic_rows_give_unit_states(device: Device) {
    let engine = QdpEngine::on_device(device, Precision::Float64);
    let config = PipelineConfig { num_qubits: 3, encoding: Encoding::Iqp, batch_size: 2, ..Default::default() };
    let epoch = PipelineIterator::new(engine, Source::synthetic(), &config).unwrap();
    assert_eq!(epoch.remaining(), 100);
    let squares = epoch.flat_map(|batch| batch.unwrap().states.to_vec_f64().unwrap()).map(|part| part * part);
    assert!((squares.sum::<f64>() - 200.0).abs() < 1e-9);
}

fn an_epoch_that_failed_never_looks_finished(device: Device) {
    let mut values = values(40);
    values[2 * 9 + 1] = f64::NAN;
    let source = Source::from_vec(values, 2).unwrap();
    let engine = QdpEngine::on_device(device, Precision::Float64);
    let start = || PipelineIterator::new(engine.clone(), source.clone(), &config(4)).unwrap();
    let outcomes: Vec<_> = start().map(|batch| batch.map(|batch| batch.rows).map_err(|e| e.to_string())).collect();
    let error = "row 9, column 1 is nan: values must be finite".to_owned();
    assert_eq!(outcomes, [Ok(vec![0, 1, 2, 3]), Ok(vec![4, 5, 6, 7]), Err(error)]);

    let mut epoch = start();
    let failed = [(); 5].map(|()| epoch.next_batch(Stream::default(), &mut || true).is_err());
    assert_eq!(failed, [false, false, true, true, true]);
}

fn dropping_an_epoch_lets_go_of_its_rows(device: Device) {
    let engine = QdpEngine::on_device(device, Precision::Float64);
    let values = Arc::new(values(1000));
    // SAFETY: the owner keeps the values, which do not change.
    let source = unsafe { Source::from_rows(Rows::from_slice(&values, 1000, 2).unwrap(), values.clone()) }.unwrap();
    let mut epoch = PipelineIterator::new(engine, source, &PipelineConfig { prefetch_depth: 1, ..config(4) }).unwrap();
    let first = epoch.next().unwrap().unwrap();
    drop(epoch);
    assert_eq!(Arc::strong_count(&values), 1);
    assert_states_of(0..4, &first.states);
}

fn a_file_of_one_axis_is_one_sample_except_for_basis(device: Device) {
    let folder = tempfile::tempdir().unwrap();
    let (path, header) = (folder.path().join("x.npy"), b"{'descr': '|u1', 'fortran_order': False, 'shape': (2,), }\n");
    std::fs::write(&path, [b"\x93NUMPY\x01\0", &[header.len() as u8, 0][..], header, &[1, 0]].concat()).unwrap();
    let engine = QdpEngine::on_device(device, Precision::Float64);
    let basis_states = vec![0.0, 0.0, 1.0, 0.0, 1.0, 0.0, 0.0, 0.0];
    for (method, expected) in [("amplitude", vec![1.0, 0.0, 0.0, 0.0]), ("basis", basis_states)] {
        assert_eq!(engine.encode_from_parquet(&path, 1, method).unwrap().to_vec_f64().unwrap(), expected);
        let source = Source::from_file(open(&path, &ReadOptions::default()).unwrap());
        let config = PipelineConfig { encoding: method.parse().unwrap(), ..config(8) };
        let epoch = PipelineIterator::new(engine.clone(), source, &config).unwrap();
        assert_eq!(epoch.map(|batch| batch.unwrap().states.to_vec_f64().unwrap()).collect::<Vec<_>>(), [expected]);
    }
}

#[test]
fn a_message_names_options_and_files_in_plain_text() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x.csv");
    std::fs::write(&path, "a,b\n1,\n2,3\n").unwrap();
    let message = QdpEngine::new_cpu(Precision::Float32).encode_from_parquet(&path, 1, "amplitude").unwrap_err();
    let cause = "row 0, column 'b' is null: null_handling='fill_zero' reads nulls as 0";
    assert_eq!(message.to_string(), format!("{}: {cause}", path.display()));
}

#[test]
fn a_resumed_epoch_has_the_remaining_batches() {
    let config = PipelineConfig { shuffle: true, shard: (1, 2), worker: (1, 2), ..config(3) };
    let resume = |done| {
        let (engine, source) = (QdpEngine::new_cpu(Precision::Float64), Source::from_vec(values(50), 2).unwrap());
        PipelineIterator::resume(engine, source, &config, done)
            .map(|epoch| epoch.map(|batch| batch.unwrap().rows).collect::<Vec<_>>())
    };
    let whole = resume(0).unwrap();
    assert_eq!(whole.len(), 4);
    for done in 1..=4 {
        assert_eq!(resume(done).unwrap(), whole[done..]);
    }
    assert!(matches!(resume(5), Err(MahoutError::InvalidInput(_))));
}

#[test]
fn bad_settings_are_refused() {
    let bad = [
        config(0),
        PipelineConfig { total_batches: Some(0), ..config(1) },
        PipelineConfig { num_qubits: 0, ..config(1) },
        PipelineConfig { shard: (0, 0), ..config(1) },
        PipelineConfig { worker: (2, 2), ..config(1) },
    ];
    for config in bad {
        let started = PipelineIterator::new(QdpEngine::new_cpu(Precision::Float32), Source::synthetic(), &config);
        assert!(matches!(started, Err(MahoutError::InvalidInput(_))), "{config:?}");
    }
    assert!(Source::from_vec(vec![1.0; 5], 2).is_err() && Source::from_vec(Vec::<f32>::new(), 0).is_err());
}

fn a_parquet_file_streams_into_one_batch_unless_it_is_interrupted(device: Device) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rows.parquet");
    save_parquet(&path, 200_003);
    let (file, plan) = (open(&path, &ReadOptions::default()).unwrap(), Encoding::Amplitude.plan(1, 2).unwrap());
    let engine = QdpEngine::on_device(device, Precision::Float64);
    let mut answers = [true, false].into_iter();
    let interrupted = engine.encode_file(&plan, &file, EncodeOptions::default(), &mut || answers.next() == Some(true));
    assert!(matches!(interrupted, Err(MahoutError::Io(error)) if error.kind() == std::io::ErrorKind::Interrupted));
    assert_states_of(0..200_003, &engine.encode_from_parquet(&path, 1, "amplitude").unwrap());
}

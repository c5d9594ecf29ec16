//! Parquet tables.

use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, DoubleType, Int64Type};
use parquet::errors::Result;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use rustc_hash::FxHashMap;
use taillight_analysis::{Dataset, Trust, calls, events, requests, tree};

const ROWS_PER_GROUP: usize = 1 << 17;

#[derive(Clone, Copy)]
enum Cell<'a> {
    Whole(Option<i64>),
    Real(Option<f64>),
    Text(Option<&'a str>),
}

fn whole<'a>(value: impl Into<Option<u64>>) -> Cell<'a> {
    Cell::Whole(value.into().map(|value| value as i64))
}

fn text<'a>(value: impl Into<Option<&'a str>>) -> Cell<'a> {
    Cell::Text(value.into())
}

/// One of its lists of values is used.
#[derive(Default)]
struct Column {
    present: Vec<i16>,
    wholes: Vec<i64>,
    reals: Vec<f64>,
    texts: Vec<ByteArray>,
}

struct Table {
    writer: SerializedFileWriter<File>,
    columns: Vec<(&'static str, Column)>,
    /// The texts of this group of rows, which cells share.
    texts: FxHashMap<String, ByteArray>,
    result: Result<()>,
}

impl Table {
    /// A column is a whole number, unless its name ends in `:text`, `:real` or `:unsigned`.
    fn create(folder: &Path, name: &str, columns: &'static str) -> Result<Self> {
        let columns: Vec<_> = columns
            .split(' ')
            .map(|column| column.split_once(':').unwrap_or((column, "")))
            .collect();
        let field = |&(name, kind): &(&str, &str)| match kind {
            "text" => format!("optional binary {name} (STRING);"),
            "real" => format!("optional double {name};"),
            "unsigned" => format!("optional int64 {name} (INTEGER(64, false));"),
            _ => format!("optional int64 {name};"),
        };
        let schema = parse_message_type(&format!(
            "message {name} {{ {} }}",
            columns.iter().map(field).collect::<String>()
        ))?;
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .build();
        let writer = SerializedFileWriter::new(
            File::create(folder.join(format!("{name}.parquet")))?,
            Arc::new(schema),
            Arc::new(properties),
        )?;
        Ok(Self {
            writer,
            columns: columns.iter().map(|it| (it.1, Column::default())).collect(),
            texts: FxHashMap::default(),
            result: Ok(()),
        })
    }

    fn push(&mut self, row: &[Cell]) {
        for ((_, column), &cell) in self.columns.iter_mut().zip(row) {
            let present = match cell {
                Cell::Whole(value) => value.map(|value| column.wholes.push(value)),
                Cell::Real(value) => value.map(|value| column.reals.push(value)),
                Cell::Text(value) => value.map(|text| {
                    let known = self.texts.get(text).cloned();
                    column.texts.push(known.unwrap_or_else(|| {
                        self.texts.entry(text.into()).or_insert(text.into()).clone()
                    }));
                }),
            };
            column.present.push(present.is_some().into());
        }
        if self.columns[0].1.present.len() == ROWS_PER_GROUP {
            let result = self.flush();
            self.result = std::mem::replace(&mut self.result, Ok(())).and(result);
        }
    }

    fn flush(&mut self) -> Result<()> {
        let columns: Vec<_> = self
            .columns
            .iter_mut()
            .map(|(kind, column)| (*kind, std::mem::take(column)))
            .collect();
        self.texts.clear();
        let mut group = self.writer.next_row_group()?;
        for (kind, column) in columns {
            let (mut writer, present) = (
                group.next_column()?.expect("the schema has each column"),
                Some(column.present.as_slice()),
            );
            match kind {
                "text" => writer
                    .typed::<ByteArrayType>()
                    .write_batch(&column.texts, present, None),
                "real" => writer
                    .typed::<DoubleType>()
                    .write_batch(&column.reals, present, None),
                _ => writer
                    .typed::<Int64Type>()
                    .write_batch(&column.wholes, present, None),
            }?;
            writer.close()?;
        }
        group.close().map(drop)
    }

    fn finish(mut self) -> Result<()> {
        self.flush().and(self.result)?;
        self.writer.close().map(drop)
    }
}

fn tables(dataset: &Dataset, most_events: u64, folder: &Path) -> Result<Trust> {
    let mut table = Table::create(
        folder,
        "events",
        "time_ns pid tid thread:text cpu event:text name:text caller:text depth raw_ns lost_events id:unsigned stage:text value fields:text",
    )?;
    let mut left = most_events;
    let mut trust = events::events(dataset, |it| {
        table.push(&[
            whole(it.time_ns),
            whole(u64::from(it.pid)),
            whole(u64::from(it.tid)),
            text(it.thread),
            whole(it.cpu.map(u64::from)),
            text(it.event),
            text(it.name),
            text(it.caller),
            whole(it.depth as u64),
            whole(it.raw_ns),
            whole(it.lost_events),
            whole(it.id),
            text(it.stage),
            Cell::Whole(it.value),
            text(it.fields),
        ]);
        left -= 1;
        if left > 0 && table.result.is_ok() {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    });
    trust.warnings.extend(
        (left == 0)
            .then(|| format!("the table of events stops at --max-events, which is {most_events}")),
    );
    table.finish()?;

    let mut table = Table::create(
        folder,
        "calls",
        "name:text module:text count total_ns self_ns raw_total_ns mean_ns:real p50_ns p99_ns max_ns coverage:real",
    )?;
    for it in calls::calls(dataset).rows {
        let spread = it.timing.0.map(|both| both.0);
        table.push(&[
            text(it.name.as_str()),
            text(it.module.as_deref()),
            whole(it.count),
            whole(it.total_ns),
            whole(it.self_ns),
            whole(it.raw_total_ns),
            Cell::Real(spread.map(|it| it.mean)),
            whole(spread.map(|it| it.p50)),
            whole(spread.map(|it| it.p99)),
            whole(spread.map(|it| it.max)),
            Cell::Real(Some(it.coverage)),
        ]);
    }
    table.finish()?;

    let mut table = Table::create(
        folder,
        "stacks",
        "pid tid name:text stack:text samples cpu_ns",
    )?;
    tree::of_samples(dataset, true).walk(|it| {
        if let Some(thread) = it.thread.filter(|_| it.own_count > 0) {
            let (pid, tid, stack) = (
                u64::from(thread.pid),
                u64::from(thread.tid),
                it.path.join(";"),
            );
            table.push(&[
                whole(pid),
                whole(tid),
                text(it.path.last().copied()),
                text(stack.as_str()),
                whole(it.own_count),
                whole(it.self_ns),
            ]);
        }
        Result::<()>::Ok(())
    })?;
    table.finish()?;

    let mut table = Table::create(
        folder,
        "requests",
        "pid name:text id:unsigned time_ns duration_ns",
    )?;
    requests::each(dataset, |it| {
        table.push(&[
            whole(u64::from(it.pid)),
            text(it.name),
            whole(it.id),
            whole(it.began_ns),
            whole(it.ended_ns - it.began_ns),
        ])
    });
    table.finish().map(|()| trust)
}

/// Writes `events`, `calls`, `stacks` and `requests` into the folder.
pub fn export(dataset: &Dataset, most_events: u64, folder: &Path) -> io::Result<Trust> {
    std::fs::create_dir_all(folder)?;
    tables(dataset, most_events, folder).map_err(io::Error::other)
}

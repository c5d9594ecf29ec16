//! Writes one Parquet file a row at a time, and holds only one row group in memory.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, DoubleType, Int64Type};
use parquet::errors::Result;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use rustc_hash::FxHashMap;

const ROWS_PER_GROUP: usize = 1 << 17;

/// A column's type and name. Every column may hold nulls.
#[derive(Clone, Copy)]
pub enum Column {
    Signed(&'static str),
    Unsigned(&'static str),
    Float(&'static str),
    Text(&'static str),
}

impl Column {
    /// The column in Parquet's schema language.
    fn declaration(&self) -> String {
        match self {
            Self::Signed(name) => format!("optional int64 {name};"),
            Self::Unsigned(name) => format!("optional int64 {name} (INTEGER(64, false));"),
            Self::Float(name) => format!("optional double {name};"),
            Self::Text(name) => format!("optional binary {name} (STRING);"),
        }
    }
}

/// One value of a row. `None` is null.
#[derive(Clone, Copy)]
pub enum Cell<'a> {
    /// For both signed and unsigned columns, which Parquet stores alike.
    Integer(Option<i64>),
    Float(Option<f64>),
    Text(Option<&'a str>),
}

impl<'a> Cell<'a> {
    pub fn integer(value: impl Into<Option<u64>>) -> Self {
        Self::Integer(value.into().map(|value| value as i64))
    }

    pub fn text(value: impl Into<Option<&'a str>>) -> Self {
        Self::Text(value.into())
    }
}

/// One column's values in the current row group. Only the list for the column's type is used.
#[derive(Default)]
struct ColumnBuffer {
    /// For each row, 1 if the row has a value and 0 for null.
    definition_levels: Vec<i16>,
    integers: Vec<i64>,
    floats: Vec<f64>,
    texts: Vec<ByteArray>,
}

impl ColumnBuffer {
    fn clear(&mut self) {
        self.definition_levels.clear();
        self.integers.clear();
        self.floats.clear();
        self.texts.clear();
    }
}

/// A Parquet file that is being written. [`Self::finish`] reports the first error.
pub struct Table {
    writer: SerializedFileWriter<File>,
    columns: &'static [Column],
    buffers: Vec<ColumnBuffer>,
    /// The distinct texts of the current row group, so that equal cells share one allocation.
    interned_texts: FxHashMap<String, ByteArray>,
    result: Result<()>,
}

impl Table {
    /// Creates `NAME.parquet` in `folder`.
    pub fn create(folder: &Path, name: &str, columns: &'static [Column]) -> Result<Self> {
        let declarations: String = columns.iter().map(Column::declaration).collect();
        let schema = parse_message_type(&format!("message {name} {{ {declarations} }}"))?;
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .build();
        let path = taillight_builder::links::resolve(&folder.join(format!("{name}.parquet")))?;
        let file = File::create(path)?;
        Ok(Self {
            writer: SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties))?,
            columns,
            buffers: columns.iter().map(|_| ColumnBuffer::default()).collect(),
            interned_texts: FxHashMap::default(),
            result: Ok(()),
        })
    }

    pub fn has_failed(&self) -> bool {
        self.result.is_err()
    }

    /// `row` has a cell of the right type for each column.
    pub fn push(&mut self, row: &[Cell]) {
        for (buffer, &cell) in self.buffers.iter_mut().zip(row) {
            match cell {
                Cell::Integer(Some(value)) => buffer.integers.push(value),
                Cell::Float(Some(value)) => buffer.floats.push(value),
                Cell::Text(Some(text)) => buffer.texts.push(intern(&mut self.interned_texts, text)),
                Cell::Integer(None) | Cell::Float(None) | Cell::Text(None) => {
                    buffer.definition_levels.push(0);
                    continue;
                }
            }
            buffer.definition_levels.push(1);
        }
        if self.buffers[0].definition_levels.len() == ROWS_PER_GROUP {
            let result = self.write_row_group();
            self.buffers.iter_mut().for_each(ColumnBuffer::clear);
            if self.result.is_ok() {
                self.result = result;
            }
        }
    }

    fn write_row_group(&mut self) -> Result<()> {
        self.interned_texts.clear();
        let mut group = self.writer.next_row_group()?;
        for (column, buffer) in self.columns.iter().zip(&self.buffers) {
            let mut writer = group.next_column()?.expect("the schema has each column");
            let levels = Some(buffer.definition_levels.as_slice());
            match column {
                Column::Signed(_) | Column::Unsigned(_) => writer
                    .typed::<Int64Type>()
                    .write_batch(&buffer.integers, levels, None)?,
                Column::Float(_) => {
                    writer
                        .typed::<DoubleType>()
                        .write_batch(&buffer.floats, levels, None)?
                }
                Column::Text(_) => {
                    writer
                        .typed::<ByteArrayType>()
                        .write_batch(&buffer.texts, levels, None)?
                }
            };
            writer.close()?;
        }
        group.close()?;
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.write_row_group()?;
        self.result?;
        self.writer.close()?;
        Ok(())
    }
}

fn intern(texts: &mut FxHashMap<String, ByteArray>, text: &str) -> ByteArray {
    if let Some(bytes) = texts.get(text) {
        return bytes.clone();
    }
    let bytes = ByteArray::from(text);
    texts.insert(text.into(), bytes.clone());
    bytes
}

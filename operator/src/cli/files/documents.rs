//! Reads files, directories and standard input, and splits them into documents. Rejects input over the size limit.

use std::{
    collections::HashSet,
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    Origin,
    parallel::{Sink, process_in_order},
    syntax::Converter,
};
use crate::cli::Failure;

pub const MAX_INPUT_MEBIBYTES: u64 = 128;

pub struct InputFile {
    name: Arc<str>,
    text: String,
}

/// The text between two `---` lines.
pub struct Document<'a> {
    pub origin: Origin,
    pub text: &'a str,
}

impl Document<'_> {
    /// Returns the position in the file of `line`, which counts from 1 at the start of the document.
    pub fn get_origin(&self, line: u64) -> Origin {
        Origin { file: self.origin.file.clone(), line: self.origin.line + line.saturating_sub(1) }
    }
}

/// Reads the manifests at or under `paths`. Adds a message to `notes` for each Helm chart that it skips.
pub fn read_files(paths: &[PathBuf], notes: &mut Vec<String>) -> Result<Vec<InputFile>, Failure> {
    let (mut file_paths, mut visited_directories) = (Vec::new(), HashSet::new());
    for path in paths {
        find_files(path, &mut file_paths, &mut visited_directories, notes)
            .map_err(|error| Failure(format!("{}: {error}", path.display())))?;
    }
    let mut remaining_bytes = MAX_INPUT_MEBIBYTES << 20;
    let files = file_paths.iter().map(|path| {
        let name = if path == Path::new("-") { "<stdin>".into() } else { path.display().to_string() };
        let text = read_text(path, &mut remaining_bytes).map_err(|error| Failure(format!("{name}: {error}")))?;
        Ok(InputFile { name: name.into(), text })
    });
    files.collect()
}

/// Converts each object in `files`, and passes the results to `sink` in input order.
pub fn read_objects<T: Send>(
    files: &[InputFile],
    converter: &Converter<T>,
    sink: &mut Sink<T, Failure>,
) -> Result<(), Failure> {
    let documents = files.iter().filter(|file| file.text.contains(converter.required_text)).flat_map(split_documents);
    let read_document = |document, sink: &mut Sink<T, Failure>| converter.read_document(&document, sink);
    process_in_order(documents, |document| document.text.len(), read_document, sink)
}

fn find_files(
    path: &Path,
    file_paths: &mut Vec<PathBuf>,
    visited_directories: &mut HashSet<PathBuf>,
    notes: &mut Vec<String>,
) -> io::Result<()> {
    if path == Path::new("-") || !fs::metadata(path)?.is_dir() {
        file_paths.push(path.into());
    } else if path.join("Chart.yaml").exists() {
        notes.push(format!("skipped the Helm chart {0}: pipe `helm template {0}` into -f -", path.display()));
    } else if visited_directories.insert(path.canonicalize()?) {
        let mut entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        entries.sort();
        for entry in entries {
            let is_hidden = entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            let is_manifest = entry.extension().is_some_and(|extension| {
                ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known))
            });
            if !is_hidden && (entry.is_dir() || is_manifest && entry.is_file()) {
                find_files(&entry, file_paths, visited_directories, notes)?;
            }
        }
    }
    Ok(())
}

/// Decodes UTF-8, or UTF-16 with a byte order mark, which PowerShell's `>` writes.
fn read_text(path: &Path, remaining_bytes: &mut u64) -> io::Result<String> {
    let build_size_error =
        || io::Error::other(format!("the input is over the limit of {MAX_INPUT_MEBIBYTES} MiB; pass fewer files"));
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else if fs::metadata(path)?.len() > *remaining_bytes {
        return Err(build_size_error());
    } else {
        Box::new(fs::File::open(path)?)
    };
    let mut bytes = Vec::new();
    source.take(*remaining_bytes + 1).read_to_end(&mut bytes)?;
    *remaining_bytes = remaining_bytes.checked_sub(bytes.len() as u64).ok_or_else(build_size_error)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Splits `file` as kubectl does. Each document starts at its first line that is not blank, a comment or a directive.
fn split_documents(file: &InputFile) -> impl Iterator<Item = Document<'_>> {
    let (mut document_start, mut offset) = (None, 0);
    (1..).zip(file.text.split_inclusive('\n').chain(["---"])).filter_map(move |(line_number, line)| {
        // Concatenated files keep their byte order marks.
        let content = line.trim_start_matches('\u{feff}');
        let after_marker =
            content.strip_prefix("---").filter(|rest| rest.chars().next().is_none_or(char::is_whitespace));
        let document = document_start.take_if(|_| after_marker.is_some()).map(|(line, start_offset)| Document {
            origin: Origin { file: file.name.clone(), line },
            text: &file.text[start_offset..offset],
        });
        let content = after_marker.unwrap_or(content);
        offset += line.len();
        if document_start.is_none() && content.trim_start().starts_with(|first| !matches!(first, '#' | '%')) {
            document_start = Some((line_number, offset - content.len()));
        }
        document
    })
}

//! No top-level module of a crate imports itself through others, and the engine's import only those declared earlier.
//!
//! Imports are read from the paths in the source text that start at the crate's root, by `crate::` or by `super::`.
#![cfg(test)]

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

/// For each top-level module, the others that it imports.
type ImportGraph = BTreeMap<String, BTreeSet<String>>;

fn get_first_identifier(text: &str) -> &str {
    let text = text.trim_start();
    &text[..text.find(|character: char| !character.is_alphanumeric() && character != '_').unwrap_or(text.len())]
}

/// The first segment of the path at the start of `text`, or of each path in the `{...}` group there.
fn list_first_segments(text: &str) -> Vec<&str> {
    let mut segments = vec![get_first_identifier(text.strip_prefix('{').unwrap_or(text))];
    let mut depth = 0;
    for (index, character) in text.char_indices() {
        match character {
            '{' => depth += 1,
            '}' => depth -= 1,
            ',' if depth == 1 => segments.push(get_first_identifier(&text[index + 1..])),
            _ => {}
        }
        if depth == 0 {
            break;
        }
    }
    segments
}

/// The root items that `source` names. It is the text of a module that is `depth` levels below the crate's root.
fn list_root_items(source: &str, depth: usize) -> BTreeSet<String> {
    let code = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
    let prefixes = ["crate::".to_owned(), "super::".repeat(depth)];
    let paths = prefixes.iter().flat_map(|prefix| code.split(prefix.as_str()).skip(1));
    paths.flat_map(list_first_segments).filter(|segment| !segment.is_empty()).map(String::from).collect()
}

/// The root items that the file or directory at `path` names, for a module at `depth`.
fn read_root_items(path: &Path, depth: usize) -> BTreeSet<String> {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
        entries.flat_map(|entry| read_root_items(&entry, depth + usize::from(!entry.ends_with("mod.rs")))).collect()
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        list_root_items(&fs::read_to_string(path).unwrap(), depth)
    } else {
        BTreeSet::new()
    }
}

/// Reads the crate in `directory`, which is relative to the workspace. Returns its modules in order of declaration.
fn read_crate(directory: &str) -> (Vec<String>, ImportGraph) {
    let source_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(directory).join("src");
    let root = fs::read_to_string(source_directory.join("lib.rs")).unwrap();
    let declarations = root.lines().filter(|line| !line.starts_with("//")).filter_map(|line| line.split_once("mod "));
    let modules: Vec<_> = declarations.map(|(_, rest)| get_first_identifier(rest).to_owned()).collect();
    // An item that the root re-exports counts as an import of its module.
    let mut owners: BTreeMap<&str, &str> = modules.iter().map(|module| (module.as_str(), module.as_str())).collect();
    for (module, items) in root.split("pub use ").skip(1).filter_map(|path| path.split_once("::")) {
        owners.extend(list_first_segments(items).into_iter().map(|item| (item, module)));
    }
    let mut graph = ImportGraph::new();
    for entry in fs::read_dir(&source_directory).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap().to_owned();
        if modules.contains(&module) {
            let items = read_root_items(&path, 1);
            let imports = items.iter().filter_map(|item| owners.get(item.as_str())).filter(|other| **other != module);
            graph.entry(module.clone()).or_default().extend(imports.map(|other| (*other).to_owned()));
        }
    }
    assert!(graph.values().any(|imports| !imports.is_empty()), "found no import in {directory}");
    (modules, graph)
}

/// The modules that import themselves through others.
fn list_cyclic_modules(graph: &ImportGraph) -> Vec<&str> {
    let is_cyclic = |start: &&String| {
        let (mut visited, mut pending) = (BTreeSet::new(), vec![*start]);
        while let Some(module) = pending.pop() {
            pending.extend(graph.get(module).into_iter().flatten().filter(|import| visited.insert(*import)));
        }
        visited.contains(start)
    };
    graph.keys().filter(is_cyclic).map(String::as_str).collect()
}

fn assert_acyclic(directory: &str) {
    let (_, graph) = read_crate(directory);
    assert_eq!(list_cyclic_modules(&graph), [""; 0], "in {directory}, whose imports are {graph:?}");
}

#[test]
fn finds_no_cycle_in_crds() {
    assert_acyclic("crds");
}

#[test]
fn finds_no_cycle_in_operator() {
    assert_acyclic("operator");
}

#[test]
fn finds_only_imports_of_earlier_modules_in_engine() {
    let (modules, graph) = read_crate("operator/engine");
    for (index, module) in modules.iter().enumerate() {
        let later: Vec<_> = modules[index..].iter().filter(|other| graph[module].contains(*other)).collect();
        assert!(later.is_empty(), "{module} imports {later:?}, which lib.rs declares after it");
    }
    assert_acyclic("operator/engine");
}

#[test]
fn reads_each_form_of_import() {
    for (source, depth, expected) in [
        ("use crate::api::Error;", 1, "api"),
        ("use crate::{\n    api::{self, Error},\n    run,\n};\nfn f() { g(a, b) }", 1, "api run"),
        ("let error = crate::api::Error::new(a, b);", 1, "api"),
        ("use super::run::Operator;", 1, "run"),
        ("use super::{api, run};", 2, ""),
        ("use super::super::{api, run};", 2, "api run"),
        ("//! See [`crate::run`].", 1, ""),
    ] {
        assert_eq!(Vec::from_iter(list_root_items(source, depth)).join(" "), expected, "{source}");
    }
}

#[test]
fn detects_direct_and_indirect_cycles() {
    for (edges, expected) in [("ab bc ac", ""), ("ab ba bc", "ab"), ("ab bc cd db", "bcd")] {
        let mut graph = ImportGraph::new();
        for (module, import) in edges.split(' ').map(|edge| edge.split_at(1)) {
            graph.entry(module.into()).or_default().insert(import.into());
        }
        assert_eq!(list_cyclic_modules(&graph).concat(), expected, "{edges}");
    }
}

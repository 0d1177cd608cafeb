//! Turns YAML or JSON text into the values that kubectl would send.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use granit_parser::{Event, Parser, ScalarStyle, ScanError, Span, StrInput, StructureStyle, Tag};
use serde_json::{Map, Value};

use super::{lenient, scalar::Scalar};

const MAX_DEPTH: usize = 128;
const MAX_DOCUMENTS: usize = 10_000;
const MAX_NODES: usize = 1_000_000;
const MAX_TEXT_BYTES: usize = 64 << 20;

/// The documents of a text, without the empty ones.
#[derive(Default)]
pub(super) struct Parsed {
    /// Each document with the number of its first line.
    pub documents: Vec<(usize, Value)>,
    /// Names the first key that a map has twice. The later value counts.
    pub duplicate: Option<Error>,
}

pub(super) fn parse(text: &str) -> Result<Parsed> {
    // kubectl splits a file at such a line before it parses any YAML.
    let mut yaml = format!("\n{text}").replace("\n---#", "\n--- #").split_off(1);
    let (mut parsed_bytes, mut outcome) = (0, parse_strictly(&yaml));
    while let Err(error) = &outcome
        && let Some(syntax) = error.downcast_ref::<ScanError>()
    {
        parsed_bytes += yaml.len();
        if parsed_bytes > MAX_TEXT_BYTES || !lenient::repair(&mut yaml, syntax) {
            return json_stream(text).with_context(|| describe_error(syntax, text));
        }
        outcome = parse_strictly(&yaml);
    }
    outcome
}

fn parse_strictly(text: &str) -> Result<Parsed> {
    let options = granit_parser::options! { emit_comments: false };
    let mut reader = Reader {
        events: Parser::new_from_str_with_options(text, options),
        line: 1,
        anchors: HashMap::new(),
        used: Size::default(),
        parsed: Parsed::default(),
    };
    reader.read_all().with_context(|| format!("line {}", reader.line))?;
    Ok(reader.parsed)
}

fn describe_error(syntax: &ScanError, text: &str) -> String {
    let (line, column) = (syntax.marker().line(), syntax.marker().col() + 1);
    // The line could hold a Secret value that is not yet registered for redaction.
    let shown = text.lines().nth(line.saturating_sub(1)).filter(|_| !text.contains("Secret"));
    let shown = shown.map(|line| format!("\n    {}", crate::output::shorten(line.trim(), 200)));
    format!("line {line}, column {column}: {}{}", syntax.info(), shown.unwrap_or_default())
}

/// Reads JSON objects that follow one another with no `---`, as `jq` prints them. That is not YAML.
fn json_stream(text: &str) -> Option<Parsed> {
    let (mut stream, mut parsed) =
        (serde_json::Deserializer::from_str(text).into_iter::<Map<_, _>>(), Parsed::default());
    let (mut line, mut counted) = (1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        (line, counted) = (line + text[counted..start].matches('\n').count(), start);
        let Some(object) = stream.next() else { return Some(parsed) };
        parsed.documents.push((line, object.ok().filter(|_| parsed.documents.len() < MAX_DOCUMENTS)?.into()));
    }
}

struct Reader<'a> {
    events: Parser<'a, StrInput<'a>>,
    line: usize,
    anchors: HashMap<usize, (Node, Size)>,
    /// The size of all that has been built, with every copy that an anchor or an alias makes.
    used: Size,
    parsed: Parsed,
}

#[derive(Clone)]
enum Node {
    Scalar(Scalar),
    Collection(Value),
}

#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
}

impl<'a> Reader<'a> {
    fn read_all(&mut self) -> Result<()> {
        loop {
            match self.next()? {
                Event::StreamEnd => return Ok(()),
                Event::DocumentStart(..) => {
                    let first = self.next()?;
                    let (line, document) = (self.line, self.value(first, 0)?);
                    self.parsed.documents.extend((!document.is_null()).then_some((line, document)));
                    self.anchors.clear();
                    ensure!(
                        self.parsed.documents.len() <= MAX_DOCUMENTS,
                        "it has more than 10,000 documents; split the file"
                    );
                }
                _ => {}
            }
        }
    }

    fn next(&mut self) -> Result<Event<'a>> {
        let (event, span): (_, Span) = self.events.next_event().context("the text ends too early")??;
        self.line = span.start.line();
        Ok(event)
    }

    fn value(&mut self, first: Event<'a>, depth: usize) -> Result<Value> {
        match self.node(first, depth)? {
            Node::Scalar(scalar) => scalar.into_value(),
            Node::Collection(value) => Ok(value),
        }
    }

    fn node(&mut self, first: Event<'a>, depth: usize) -> Result<Node> {
        ensure_depth(depth)?;
        let (anchor, before) = (first.anchor_id(), self.used);
        self.spend(Size { nodes: 1, bytes: first.scalar().map_or(0, |(text, _)| text.len()) })?;
        let node = match first {
            Event::Scalar(text, style, _, tag) => {
                Node::Scalar(Scalar::read(&text, style == ScalarStyle::Plain, tag.as_deref().map(name_of))?)
            }
            Event::SequenceStart(style, ..) => Node::Collection(self.list(style, depth + 1)?),
            Event::MappingStart(..) => Node::Collection(self.map(depth + 1)?),
            Event::Alias(id) => {
                let (node, size) =
                    self.anchors.get(&id).cloned().context("an alias is inside its own anchor")?;
                if let Node::Collection(value) = &node {
                    ensure_depth(depth + depth_of(value))?;
                }
                self.spend(size).map(|()| node)?
            }
            _ => bail!("a value is missing"),
        };
        if let Some(id) = anchor {
            let size = Size { nodes: self.used.nodes - before.nodes, bytes: self.used.bytes - before.bytes };
            self.spend(size)?;
            self.anchors.insert(id, (node.clone(), size));
        }
        Ok(node)
    }

    fn list(&mut self, style: StructureStyle, depth: usize) -> Result<Value> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(items.into()),
                // Between brackets, kubectl takes a `?` for the mark of a key even if no space follows it.
                Event::Scalar(text, ScalarStyle::Plain, ..)
                    if style == StructureStyle::Flow && text.starts_with('?') =>
                {
                    items.push(serde_json::json!({Scalar::read(&text[1..], true, None)?.into_key()?: null}));
                }
                first => items.push(self.value(first, depth)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Value> {
        let (mut fields, mut written) = (Map::new(), HashSet::new());
        loop {
            let key = match self.next()? {
                Event::MappingEnd => return Ok(fields.into()),
                Event::Scalar(text, ScalarStyle::Plain, _, None) if text == "<<" => None,
                first => match self.node(first, depth)? {
                    Node::Scalar(key) => Some(key.into_key()?),
                    Node::Collection(_) => {
                        bail!("a key cannot be a map or a list; if `{{{{` is text, put it in quotes")
                    }
                },
            };
            if let Some(twice) = key.as_ref().filter(|key| !written.insert((*key).clone())) {
                let line = self.line;
                self.parsed.duplicate.get_or_insert_with(|| {
                    anyhow!("line {line}: duplicate key `{twice}`; remove one of the two")
                });
            }
            let first = self.next()?;
            match (key, self.value(first, depth)?) {
                (Some(key), value) => drop(fields.insert(key, value)),
                // In kubectl, merged keys replace the keys above them, and of several maps the first wins.
                (None, Value::Array(maps)) => {
                    maps.into_iter().rev().try_for_each(|map| merge(&mut fields, map))?
                }
                (None, map) => merge(&mut fields, map)?,
            }
        }
    }

    fn spend(&mut self, size: Size) -> Result<()> {
        self.used = Size { nodes: self.used.nodes + size.nodes, bytes: self.used.bytes + size.bytes };
        ensure!(
            self.used.nodes <= MAX_NODES && self.used.bytes <= MAX_TEXT_BYTES,
            "with its aliases expanded it has more than 1,000,000 nodes or 64 MiB; split the file"
        );
        Ok(())
    }
}

fn name_of(tag: &Tag) -> &str {
    if tag.handle() == "tag:yaml.org,2002:" { tag.suffix() } else { "" }
}

fn merge(fields: &mut Map<String, Value>, map: Value) -> Result<()> {
    let Value::Object(map) = map else { bail!("`<<` takes a map, or a list of maps") };
    fields.extend(map);
    Ok(())
}

fn ensure_depth(depth: usize) -> Result<()> {
    ensure!(
        depth <= MAX_DEPTH,
        "it is nested more than {MAX_DEPTH} levels deep; look for a bracket that is not closed"
    );
    Ok(())
}

fn depth_of(value: &Value) -> usize {
    let inner =
        value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(Map::values));
    inner.map(|value| 1 + depth_of(value)).max().unwrap_or(0)
}

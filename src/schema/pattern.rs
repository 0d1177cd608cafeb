//! Makes a string that matches a schema's `pattern`.

use regex_syntax::hir::{Class, Hir, HirKind};

/// Different numbers give different strings, where the pattern allows several.
pub(super) fn matching(pattern: &str, number: usize) -> Option<String> {
    let mut text = String::new();
    write(&regex_syntax::parse(pattern).ok()?, number, &mut text);
    Some(text)
}

fn write(part: &Hir, number: usize, text: &mut String) {
    match part.kind() {
        HirKind::Literal(literal) => *text += &String::from_utf8_lossy(&literal.0),
        HirKind::Class(Class::Unicode(class)) => {
            let holds = |c: &char| class.iter().any(|range| (range.start()..=range.end()).contains(c));
            let plain: Vec<_> = ('a'..='z').chain('1'..='9').chain('A'..='Z').filter(holds).collect();
            text.extend(
                plain
                    .get(number % plain.len().max(1))
                    .copied()
                    .or(class.iter().next().map(|range| range.start())),
            );
        }
        // The limit on the length stops a pattern of nested repetitions.
        HirKind::Repetition(repeated) => {
            for _ in 0..repeated.min.max(u32::from(repeated.max.is_none())) {
                if text.len() < 4096 {
                    write(&repeated.sub, number, text);
                }
            }
        }
        HirKind::Capture(group) => write(&group.sub, number, text),
        HirKind::Concat(parts) => parts.iter().for_each(|part| write(part, number, text)),
        HirKind::Alternation(choices) => write(&choices[number % choices.len()], number, text),
        HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => {}
    }
}

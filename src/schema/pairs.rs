//! Two fields that change at once.

use itertools::Itertools;
use serde_json::Value;

use super::{FieldPath, MARKERS, Purpose, Schema, Variant, chance};

/// Pairs are drawn from so many fields, since their number grows with the square.
const MOST_FIELDS: usize = 300;

impl Schema {
    /// Up to `count` pairs. Those that can get one value take up to half, and fields of one section come next.
    pub fn pairs(&self, count: usize) -> Vec<[FieldPath; 2]> {
        let usable = self.fields.iter().filter(|field| field.skip.is_none() && !field.path.needs_a_port());
        let drawn =
            usable.map(|field| (chance(self.seed, &field.path), &field.path)).sorted_by_key(|it| it.0);
        let fields = drawn
            .filter_map(|(luck, path)| Some((luck, self.first_change(path, &self.spec)?)))
            .take(MOST_FIELDS);
        let fields: Vec<_> = fields.sorted_by_key(|(_, variant)| variant.path.to_string()).collect();
        let mut ranked = Vec::new();
        for [(luck, one), (more_luck, other)] in fields.iter().array_combinations() {
            let (a, b) = (&one.path, &other.path);
            let fork = a.parents().zip(b.parents()).find(|(a, b)| a != b);
            let is_of_one_union =
                fork.is_some_and(|(a, b)| self.selector(&a).and(self.selector(&b)).is_some());
            if b.0.starts_with(&a.0) || is_of_one_union {
                continue;
            }
            let differing =
                a.0.iter()
                    .zip_longest(&b.0)
                    .filter(|keys| keys.clone().both().is_none_or(|(a, b)| a != b))
                    .count();
            let are_siblings = a.parents().last() == b.parents().last();
            let rank = match is_a_marker(one) && is_a_marker(other) {
                true if a.names_a_reference() && b.names_a_reference() => {
                    differing.min(3) + usize::from(a.name() != b.name())
                }
                true if a.name() == b.name() || are_siblings => 5,
                _ if are_siblings => 6,
                _ => 7,
            };
            ranked.push((rank, luck ^ more_luck, [a.clone(), b.clone()]));
        }
        ranked.sort_by_key(|(rank, luck, _)| (*rank, *luck));
        let (alike, others) = ranked.split_at(ranked.partition_point(|(rank, ..)| *rank <= 5));
        let taken = alike.len().min(count.div_ceil(2).max(count.saturating_sub(others.len())));
        alike[..taken].iter().chain(others).take(count).map(|(.., paths)| paths.clone()).collect()
    }

    /// The change of both fields, and then that of each alone. Two texts get the same marker.
    pub fn pair(&self, paths: &[FieldPath; 2], stored: &Value) -> Option<[Variant; 3]> {
        let [one, mut other] = [self.first_change(&paths[0], stored)?, self.first_change(&paths[1], stored)?];
        let mut from = one.from.clone();
        for path in other.path.parents().chain([other.path.clone()]) {
            let (here, there) = (path.of(&from), path.of(&other.from));
            from = if here.is_null() { path.set(&from, there.clone()) } else { from };
            // The second field's sections are switched on too.
            for switch in super::values::SWITCHES
                .map(|key| path.child(key))
                .iter()
                .filter(|it| it.of(&other.from) == true)
            {
                from = if *switch == one.path { from } else { switch.set(&from, true.into()) };
            }
        }
        let value = one.path.of(&one.to);
        if is_a_marker(&one) && is_a_marker(&other) && other.path.of(&from) != value {
            other.to = other.path.set(&other.to, value.clone());
        }
        let to = other.path.set(&one.path.set(&from, value.clone()), other.path.of(&other.to).clone());
        let both =
            Variant { from, to, purpose: Purpose::Presence, second: Some(other.path.clone()), ..one.clone() };
        Some([both, one, other])
    }

    /// The first value of a field that is no section.
    pub fn first_change(&self, path: &FieldPath, stored: &Value) -> Option<Variant> {
        self.variants(path, stored).into_iter().next().filter(|variant| variant.purpose == Purpose::Effect)
    }
}

fn is_a_marker(variant: &Variant) -> bool {
    MARKERS.iter().any(|marker| variant.path.of(&variant.to) == marker)
}

use anyhow::{Context, Result};

use crate::figures::{Samples, shown};

/// How often each comparison runs.
#[derive(Clone, Copy)]
pub struct Rounds(pub usize);

/// What one turn has measured, each value with its name.
pub type Readings = Vec<(String, f64)>;

impl Rounds {
    /// Gives each contender a turn in every round. Each round begins with the next one.
    pub async fn interleave<C>(
        self,
        title: &str,
        contenders: &[C],
        mut measure: impl AsyncFnMut(&C) -> Result<Readings>,
    ) -> Result<Samples> {
        let mut samples = Samples::new();
        for round in 0..self.0 {
            println!("{title}, round {} of {}", round + 1, self.0);
            for contender in contenders.iter().cycle().skip(round).take(contenders.len()) {
                for (name, value) in measure(contender).await.with_context(|| title.to_owned())? {
                    println!("    {name:32} {value:.2}");
                    samples.entry(name).or_default().push(value);
                }
            }
        }
        println!("{title}, over all rounds");
        samples.iter().for_each(|(name, values)| println!("    {name:32} {}", shown(values)));
        Ok(samples)
    }
}

//! `again NAME=VALUE...` stands for the last `run`, with those words in place of the ones of the same names.
//! A sweep is made of them, since typing a whole line can take longer than obeying it.

use super::input::BadInput;
use alloc::{format, string::String, vec::Vec};

const AGAIN: &str = "again ";

fn name(word: &str) -> Option<&str> {
    word.split_once('=').map(|(name, _)| name)
}

/// Remembers the last `run`. The host and the firmware each have one.
#[derive(Default)]
pub struct LastRun(String);

impl LastRun {
    /// Takes note of a line that is being obeyed, which `again` is not.
    pub fn note(&mut self, line: &str) {
        if line.starts_with("run ") {
            self.0 = line.into();
        }
    }

    /// What a line stands for. Any but an `again` stands for itself.
    pub fn expand(&self, line: String) -> Result<String, BadInput> {
        let Some(changes) = line.strip_prefix(AGAIN) else { return Ok(line) };
        let mut words: Vec<&str> = self.0.split(' ').collect();
        for change in changes.split_ascii_whitespace() {
            let old = words.iter_mut().find(|word| name(word).is_some_and(|old| Some(old) == name(change)));
            *old.ok_or_else(|| bad!("the last run has no word that {change} could replace"))? = change;
        }
        Ok(words.join(" "))
    }

    /// The `again` that stands for `line`, if there is one.
    pub fn shorten(&self, line: &str) -> Option<String> {
        let differing = line.split(' ').zip(self.0.split(' ')).filter(|(new, old)| new != old);
        let short = format!("{AGAIN}{}", differing.map(|(new, _)| new).collect::<Vec<_>>().join(" "));
        self.expand(short.clone()).is_ok_and(|long| long == line).then_some(short)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn after(line: &str) -> LastRun {
        let mut last = LastRun::default();
        last.note(line);
        last
    }

    #[test]
    fn only_other_values_of_the_same_words_are_shortened() {
        let last = after("run f x1=1 x2=5 el=1");
        assert_eq!(last.shorten("run f x1=2 x2=5 el=0").as_deref(), Some("again x1=2 el=0"));
        for other in
            ["run g x1=2 x2=5 el=1", "run f x1=2 x2=5", "run f x1=1 x3=5 el=1", "exec f x1=1 x2=5 el=1"]
        {
            assert_eq!(last.shorten(other), None, "{other}");
        }
    }

    #[test]
    fn again_with_nothing_to_repeat_is_refused() {
        let refusal = after("ls /dev").expand("again x1=2".into()).unwrap_err();
        assert_eq!(refusal.0, "the last run has no word that x1=2 could replace");
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        /// A name may come twice, as it does for kernels that run together.
        #[test]
        fn a_shortened_line_means_the_same(old in "run f( [ab]=[12]){0,3}", new in "run f( [ab]=[12]){0,3}") {
            let last = after(&old);
            let typed = last.shorten(&new).unwrap_or(new.clone());
            prop_assert_eq!(last.expand(typed).unwrap(), new);
        }
    }
}

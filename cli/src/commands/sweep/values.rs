//! The values of a swept parameter: a list such as `1,10,100`, whose items may be ranges such as
//! `4K..4M`, `16..4M:x2` or `0..64:+8`.

use crate::arguments::{Type, value};
use baremeter_protocol::{
    bad,
    input::{BadInput, size, strip_prefix},
};

/// The most values of one parameter, and the most results of a sweep on one core.
pub const MAX_POINTS: usize = 4096;

#[derive(Clone, Copy)]
pub enum Step {
    Times(u64),
    Plus(u64),
}

impl Step {
    fn parse(text: &str) -> Result<Self, BadInput> {
        match (strip_prefix(text, "x").map(size), text.strip_prefix('+').map(size)) {
            (Some(Ok(factor @ 2..)), _) => Ok(Self::Times(factor)),
            (_, Some(Ok(addend @ 1..))) => Ok(Self::Plus(addend)),
            _ => Err(bad!("a step is a factor from x2 or an addend from +1, not `{text}`")),
        }
    }

    /// A range that multiplies always ends at its end.
    fn after(self, value: u64, end: u64) -> Option<u64> {
        match self {
            Self::Times(factor) => (value < end).then(|| value.saturating_mul(factor).clamp(1, end)),
            Self::Plus(addend) => value.checked_add(addend).filter(|&next| next <= end),
        }
    }
}

pub fn is_swept(text: &str) -> bool {
    text.contains("..") || text.contains(',')
}

/// `usual` is the step of a range that gives none.
pub fn values(text: &str, usual: Step) -> Result<Vec<u64>, BadInput> {
    let mut values = Vec::new();
    for item in text.split(',') {
        let (from, rest) = item.split_once("..").unwrap_or((item, item));
        let (to, step) =
            rest.split_once(':').map_or((rest, Ok(usual)), |(to, step)| (to, Step::parse(step.trim())));
        let from = value(from)?;
        let to = value(to)?;
        let step = step?;
        if from > to {
            return Err(bad!("the range {item} runs backwards"));
        }
        values.extend(std::iter::successors(Some(from), |&value| step.after(value, to)).take(MAX_POINTS + 1));
        if values.len() > MAX_POINTS {
            return Err(bad!(
                "{text} is more than {MAX_POINTS} values; give a step such as :x2 or :+64, or a list"
            ));
        }
    }
    Ok(values)
}

/// The values of a floating-point parameter. A range of those would end wherever its rounding left it.
pub fn floating_values(text: &str, kind: Type) -> Result<Vec<u64>, BadInput> {
    if text.contains("..") {
        return Err(bad!("a floating-point parameter takes a list, such as 0.5,1,2, and no range"));
    }
    text.split(',').map(|item| kind.read(item)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn sizes_double_up_to_their_end_and_counts_go_up_by_one() {
        assert_eq!(values("1K..6K", Step::Times(2)), Ok(vec![1024, 2048, 4096, 6144]));
        assert_eq!(values("3..5", Step::Plus(1)), Ok(vec![3, 4, 5]));
        assert_eq!(values("5, 1K", Step::Times(2)), Ok(vec![5, 1024]));
        assert!(
            values("0..0xffffffffffffffff", Step::Plus(1))
                .is_err_and(|error| error.0.contains("more than 4096"))
        );
    }

    #[test]
    fn a_range_may_give_its_step_and_name_a_buffer() {
        let values = |text| values(text, Step::Plus(1));
        assert_eq!(values("16..1K:x4,0..20:+8"), Ok(vec![16, 64, 256, 1024, 0, 8, 16]));
        assert_eq!(values("src..src+4:+4"), Ok(vec![0x3_c200_0000, 0x3_c200_0004]));
        assert!(["1..4:x1", "1..4:+0", "1..4:2", "4:x2"].into_iter().all(|text| values(text).is_err()));
    }

    proptest! {
        #![proptest_config(crate::seeded(3000))]

        #[test]
        fn any_text_gives_some_values_or_an_error(text in "(\\.\\.|src|0xffffffffffffffff|[0-9,:x+KMé]){0,9}") {
            prop_assert!(values(&text, Step::Plus(1)).ok().is_none_or(|values| (1..=MAX_POINTS).contains(&values.len())));
        }
    }
}

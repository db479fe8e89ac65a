//! The arithmetic of formulas: `+ - * / ( )`, `min` and `max`.
//!
//! It is our own because a gate must fail wherever any part is undefined, and the crates for this
//! carry an infinity or a NaN along until `min` or `max` hides it.

use baremeter_protocol::{bad, input::BadInput};
use std::iter::Peekable;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Min,
    Max,
    Add,
    Subtract,
    Multiply,
    Divide,
}

impl Operator {
    /// The operator, and how tightly it binds. `a min b` is another way to write `min(a, b)`.
    fn named(token: &str) -> Option<(Self, u8)> {
        Some(match token.to_ascii_lowercase().as_str() {
            "min" => (Self::Min, 0),
            "max" => (Self::Max, 0),
            "+" => (Self::Add, 1),
            "-" => (Self::Subtract, 1),
            "*" => (Self::Multiply, 2),
            "/" => (Self::Divide, 2),
            _ => return None,
        })
    }
}

/// `Name` is whatever the caller makes of a name.
pub enum Expression<Name> {
    Number(f64),
    Name(Name),
    Apply(Operator, Box<[Self; 2]>),
}

#[derive(Debug, PartialEq)]
pub enum Undefined {
    /// With the reason why it has no value.
    Name(String),
    DivisionByZero,
    Overflow,
}

impl Undefined {
    /// In words, for the formula with this `text`.
    pub fn explain(self, text: &str) -> String {
        match self {
            Self::Name(why) => why,
            Self::DivisionByZero => format!("`{text}` divides by zero"),
            Self::Overflow => format!("`{text}` is too large"),
        }
    }
}

/// Words and numbers, and every other character on its own.
fn tokens(text: &str) -> impl Iterator<Item = &str> {
    let is_word = |c: char| c.is_alphanumeric() || matches!(c, '_' | '.');
    let mut rest = text;
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let length = rest.find(|c| !is_word(c)).unwrap_or(rest.len()).max(rest.chars().next()?.len_utf8());
        let token;
        (token, rest) = rest.split_at(length);
        Some(token)
    })
}

struct Parser<'a, Tokens: Iterator, Name> {
    text: &'a str,
    tokens: Peekable<Tokens>,
    resolve: fn(&str) -> Result<Name, BadInput>,
}

impl<'a, Tokens: Iterator<Item = &'a str>, Name> Parser<'a, Tokens, Name> {
    fn unexpected(&self, found: Option<&str>, wanted: &str) -> BadInput {
        let found = found.map_or("its end".into(), |token| format!("`{token}`"));
        bad!("`{}` is not a formula: expected {wanted} before {found}", self.text)
    }

    /// An expression and then `closer`; `None` is the end of the text.
    fn up_to(&mut self, closer: Option<&str>) -> Result<Expression<Name>, BadInput> {
        let expression = self.binding(0)?;
        match self.tokens.next() {
            found if found == closer => Ok(expression),
            found => {
                Err(self
                    .unexpected(found, &closer.map_or("an operator".into(), |closer| format!("`{closer}`"))))
            }
        }
    }

    /// Operands, joined from the left by operators that bind at least this tightly.
    fn binding(&mut self, least: u8) -> Result<Expression<Name>, BadInput> {
        let mut left = self.operand()?;
        while let Some((operator, binding)) =
            self.tokens.peek().and_then(|token| Operator::named(token)).filter(|next| next.1 >= least)
        {
            self.tokens.next();
            left = Expression::Apply(operator, Box::new([left, self.binding(binding + 1)?]));
        }
        Ok(left)
    }

    fn operand(&mut self) -> Result<Expression<Name>, BadInput> {
        let token = self.tokens.next();
        match (token.unwrap_or_default(), token.and_then(Operator::named)) {
            ("(", _) => self.up_to(Some(")")),
            (_, Some((sign @ (Operator::Add | Operator::Subtract), _))) => {
                Ok(Expression::Apply(sign, Box::new([Expression::Number(0.0), self.operand()?])))
            }
            (_, Some((operator @ (Operator::Min | Operator::Max), _)))
                if self.tokens.next_if_eq(&"(").is_some() =>
            {
                Ok(Expression::Apply(operator, Box::new([self.up_to(Some(","))?, self.up_to(Some(")"))?])))
            }
            (word, None) if word.starts_with(|c: char| c.is_alphabetic() || c == '_') => {
                (self.resolve)(word).map(Expression::Name)
            }
            (word, _) => {
                let number = word.parse().ok().filter(|number: &f64| number.is_finite());
                number.map(Expression::Number).ok_or_else(|| self.unexpected(token, "a number or a name"))
            }
        }
    }
}

impl<Name> Expression<Name> {
    /// The caller limits the length of `text`, and so the depth of the recursion.
    pub fn parse(text: &str, resolve: fn(&str) -> Result<Name, BadInput>) -> Result<Self, BadInput> {
        Parser { text, tokens: tokens(text).peekable(), resolve }.up_to(None)
    }

    pub fn names(&self) -> Vec<&Name> {
        match self {
            Self::Number(_) => Vec::new(),
            Self::Name(name) => vec![name],
            Self::Apply(_, operands) => operands.iter().flat_map(Self::names).collect(),
        }
    }

    pub fn evaluate(&self, value_of: &impl Fn(&Name) -> Result<f64, String>) -> Result<f64, Undefined> {
        let (operator, left, right) = match self {
            Self::Number(number) => return Ok(*number),
            Self::Name(name) => return value_of(name).map_err(Undefined::Name),
            Self::Apply(operator, operands) => {
                (operator, operands[0].evaluate(value_of)?, operands[1].evaluate(value_of)?)
            }
        };
        let result = match operator {
            Operator::Min => left.min(right),
            Operator::Max => left.max(right),
            Operator::Add => left + right,
            Operator::Subtract => left - right,
            Operator::Multiply => left * right,
            Operator::Divide if right == 0.0 => return Err(Undefined::DivisionByZero),
            Operator::Divide => left / right,
        };
        Some(result).filter(|result| result.is_finite()).ok_or(Undefined::Overflow)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// Every name stands for 0.
    fn evaluate(text: &str) -> Result<Result<f64, Undefined>, BadInput> {
        Ok(Expression::parse(text, |_| Ok(()))?.evaluate(&|()| Ok(0.0)))
    }

    #[test]
    fn arithmetic_has_the_usual_order() {
        for (text, value) in [
            ("10 - 2 + 3", 11.0),
            ("10 - 2 - 3", 5.0),
            ("24 / 4 * 2", 12.0),
            ("2 + 3 * -4", -10.0),
            ("max(2, 1 + 9) / min(4, 5)", 2.5),
            ("max(1, min(11, 20))", 11.0),
            ("1 + 5 min .5 + 2.", 2.5),
        ] {
            assert_eq!(evaluate(text), Ok(Ok(value)), "{text}");
        }
    }

    #[test]
    fn min_and_max_hide_no_division_by_zero() {
        for text in ["max(A / A, 50)", "min(1/0, 50)", "1 / (1 / 0)", "0 * (1 / A)"] {
            assert_eq!(evaluate(text), Ok(Err(Undefined::DivisionByZero)), "{text}");
        }
    }

    /// A formula with no more brackets than it needs, how tightly it binds, and its value.
    fn formulas() -> impl Strategy<Value = (String, u8, Option<f64>)> {
        let leaf = prop_oneof![
            (0..9u8).prop_map(|n| (n.to_string(), 3, Some(n.into()))),
            Just(("A".into(), 3, Some(0.0)))
        ];
        leaf.prop_recursive(5, 24, 2, |inner| {
            (inner.clone(), 0..7usize, inner).prop_map(|(left, choice, right)| {
                let bound = |(text, binding, _): &(String, u8, _), least| {
                    if *binding < least { format!("({text})") } else { text.clone() }
                };
                let both = |apply: fn(f64, f64) -> f64| {
                    Some(apply(left.2?, right.2?)).filter(|value| value.is_finite())
                };
                let infix = |sign, binding, apply| {
                    (
                        format!("{} {sign} {}", bound(&left, binding), bound(&right, binding + 1)),
                        binding,
                        both(apply),
                    )
                };
                match choice {
                    0 => infix('+', 1, |a, b| a + b),
                    1 => infix('-', 1, |a, b| a - b),
                    2 => infix('*', 2, |a, b| a * b),
                    3 => infix('/', 2, |a, b| a / b),
                    4 => (format!("min({}, {})", left.0, right.0), 3, both(f64::min)),
                    5 => (format!("max({},{})", left.0, right.0), 3, both(f64::max)),
                    _ => (format!("-{}", bound(&left, 3)), 3, left.2.map(|value| -value)),
                }
            })
        })
    }

    proptest! {
        #![proptest_config(crate::seeded(3000))]

        #[test]
        fn a_random_formula_has_the_value_that_it_was_built_with((text, _, value) in formulas()) {
            prop_assert_eq!(evaluate(&text).map(Result::ok), Ok(value));
        }

        #[test]
        fn any_text_has_a_finite_value_or_a_reason(text in "(lines|min|max|9e307|[-+*/(), .019é]){0,12}") {
            match evaluate(&text) {
                Ok(value) => prop_assert!(value.ok().is_none_or(f64::is_finite)),
                Err(error) => prop_assert!(error.0.contains("is not a formula: expected")),
            }
        }
    }
}

//! What stands between the attribute's parentheses.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Attribute, Error, Ident, Lit, LitBool, Token};
use synctest_options::Options;

/// Which of its two expansions the attribute is in.
pub enum Stage {
    /// Where the user wrote it.
    Written,
    /// Behind the other attributes.
    Last(Earlier),
}

/// What the attributes that expand earlier have done, which the function no longer shows.
pub struct Earlier {
    /// One of them has registered the test with libtest.
    pub registered: bool,
    /// These have put a lock around the body, where it excludes no other test's process.
    pub locks: Vec<Attribute>,
}

/// The attribute's options, each checked by the code that reads it again when the test runs.
pub struct Arguments {
    pub stage: Stage,
    /// Each option's name, and its value as text.
    pub options: Vec<(String, String)>,
}

impl Arguments {
    /// The same options, for the attribute's last expansion.
    pub fn for_last(&self, Earlier { registered, locks }: &Earlier) -> TokenStream {
        let options = self.options.iter().map(|(name, text)| {
            let name = Ident::new(name, Span::call_site());
            quote!(#name = #text)
        });
        quote!(@ #registered #(#locks)* #(#options),*)
    }
}

impl Parse for Arguments {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let stage = match input.parse::<Option<Token![@]>>()? {
            Some(_) => Stage::Last(Earlier {
                registered: input.parse::<LitBool>()?.value,
                locks: input.call(Attribute::parse_outer)?,
            }),
            None => Stage::Written,
        };
        let mut options: Vec<(String, String)> = Vec::new();
        for (name, text) in input.parse_terminated(option, Token![,])? {
            if options.iter().any(|(earlier, _)| name == earlier) {
                return Err(Error::new(name.span(), format!("`{name}` is given twice")));
            }
            options.push((name.to_string(), text));
        }
        Ok(Self { stage, options })
    }
}

/// `name = literal`, or a switch's bare name.
fn option(input: ParseStream<'_>) -> syn::Result<(Ident, String)> {
    let ident = Ident::parse_any(input)?;
    let name = ident.to_string();
    if !Options::NAMES.contains(&name.as_str()) {
        let message =
            format!("unknown option `{name}`: expected one of {}", Options::NAMES.join(", "));
        return Err(Error::new(ident.span(), message));
    }
    let check = |text: &str| Options::default().set(&name, text);
    if input.parse::<Option<Token![=]>>()?.is_none() {
        let missing =
            |reason| Error::new(ident.span(), format!("`{name}` needs a value: {reason}"));
        check("true").map_err(missing)?;
        return Ok((ident, "true".to_owned()));
    }
    let not_literal = |span| Error::new(span, format!("`{name}` takes a literal number or string"));
    let literal: Lit = input.parse().map_err(|error| not_literal(error.span()))?;
    let text = match &literal {
        Lit::Str(text) => text.value(),
        Lit::Bool(switch) => switch.value.to_string(),
        // A suffix is a type on a count, and a unit on a duration: `7u64`, `200ms`.
        Lit::Int(number) if number.suffix().starts_with(['i', 'u']) && number.suffix() != "us" => {
            number.base10_digits().to_owned()
        }
        Lit::Int(number) => format!("{}{}", number.base10_digits(), number.suffix()),
        Lit::Float(number) => number.to_string(),
        _ => return Err(not_literal(literal.span())),
    };
    let invalid = |reason| Error::new(literal.span(), format!("invalid {name} {text:?}: {reason}"));
    check(&text).map_err(invalid)?;
    Ok((ident, text))
}

//! The test function. Only its head is parsed, so the compiler reports errors in the body itself.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::parse::{Parse, ParseStream};
use syn::{Attribute, Error, Ident, LitStr, Meta, Token, Visibility};

pub struct Function {
    pub attributes: Vec<Attribute>,
    pub visibility: Visibility,
    pub is_async: bool,
    pub name: Ident,
    /// What follows the name: the parameters, unless the function is generic.
    after_name: TokenTree,
    /// Everything after the visibility.
    pub definition: TokenStream,
}

impl Parse for Function {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let attributes = input.call(Attribute::parse_outer)?;
        let visibility = input.parse()?;
        let head = input.fork();
        let is_async = head.parse::<Option<Token![async]>>()?.is_some();
        if head.parse::<Option<Token![fn]>>()?.is_none() {
            return Err(head.error("#[synctest::test] goes on a plain or async function"));
        }
        let (name, after_name) = (head.parse()?, head.parse()?);
        Ok(Self { attributes, visibility, is_async, name, after_name, definition: input.parse()? })
    }
}

impl Function {
    pub fn check_no_parameters(&self) -> syn::Result<()> {
        match &self.after_name {
            TokenTree::Group(group)
                if group.delimiter() == Delimiter::Parenthesis && group.stream().is_empty() =>
            {
                Ok(())
            }
            other => Err(Error::new(
                other.span(),
                "a test takes no parameters, unless another attribute such as #[rstest] fills them",
            )),
        }
    }

    /// An `Option<Option<&str>>`: whether the test should panic, and with what in its message.
    pub fn should_panic(&self) -> syn::Result<TokenStream> {
        let option = quote!(::core::option::Option);
        let mut attributes = self.attributes.iter();
        let Some(attribute) = attributes.find(|each| each.path().is_ident("should_panic")) else {
            return Ok(quote!(#option::None));
        };
        let expected = match &attribute.meta {
            Meta::Path(_) => return Ok(quote!(#option::Some(#option::None))),
            Meta::NameValue(pair) => pair.value.to_token_stream(),
            Meta::List(list) => {
                let mut expected = TokenStream::new();
                list.parse_nested_meta(|pair| {
                    expected = pair.value()?.parse::<LitStr>()?.to_token_stream();
                    Ok(())
                })?;
                expected
            }
        };
        Ok(quote!(#option::Some(#option::Some(#expected))))
    }
}

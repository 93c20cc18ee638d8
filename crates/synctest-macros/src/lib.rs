//! The `#[synctest::test]` attribute. Use it through the `synctest` crate, which documents it.
//!
//! It expands twice. The first expansion only moves it behind the function's other attributes, so
//! that whatever they add (a runtime, a case's arguments) ends up inside the bubble. The second
//! turns the body into one call to the harness.

mod arguments;
mod function;
mod neighbours;

use arguments::{Arguments, Earlier, Stage};
use function::Function;
use neighbours::Role;
use proc_macro2::TokenStream;
use quote::quote;

#[proc_macro_attribute]
pub fn test(
    arguments: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    let expand = || {
        let arguments: Arguments = syn::parse(arguments)?;
        let function: Function = syn::parse(item)?;
        match &arguments.stage {
            Stage::Written => Ok(move_last(&arguments, &function)),
            Stage::Last(earlier) => wrap(&arguments, &function, earlier),
        }
    };
    expand().unwrap_or_else(syn::Error::into_compile_error).into()
}

fn move_last(arguments: &Arguments, function: &Function) -> TokenStream {
    let ahead = neighbours::expanded_ahead();
    let registers = |role| matches!(role, Role::Test | Role::Framework);
    let registered = ahead.iter().chain(&function.attributes).map(Role::of).any(registers);
    let locks = ahead.into_iter().filter(|attribute| Role::of(attribute) == Role::Lock).collect();
    let arguments = arguments.for_last(&Earlier { registered, locks });

    let stays_outside = |role| matches!(role, Role::Test | Role::Lock);
    let (outside, inside): (Vec<_>, Vec<_>) =
        function.attributes.iter().partition(|attribute| stays_outside(Role::of(attribute)));
    let (visibility, definition) = (&function.visibility, &function.definition);
    quote! {
        #(#inside)*
        #[::synctest::test(#arguments)]
        #(#outside)*
        #visibility #definition
    }
}

fn wrap(arguments: &Arguments, function: &Function, earlier: &Earlier) -> syn::Result<TokenStream> {
    function.check_no_parameters()?;
    let Function { attributes, visibility, name, definition, is_async, .. } = function;
    let has = |role| attributes.iter().any(|attribute| Role::of(attribute) == role);

    // `#[test]` refuses an async function, so nobody can have registered one.
    let needs_test = !has(Role::Test) && (*is_async || !earlier.registered);
    let register = needs_test.then(|| quote!(#[::core::prelude::v1::test]));
    let options = arguments.options.iter().map(|(name, text)| quote!((#name, #text)));
    let should_panic = function.should_panic()?;
    let call = if *is_async { quote!(::synctest::block_on(#name())) } else { quote!(#name()) };
    let mut run = quote! {
        ::synctest::__private::test(&[#(#options),*], #should_panic, || {
            ::std::process::Termination::report(#call)
        });
    };
    if let locks @ [_, ..] = &earlier.locks[..] {
        // The process that runs the body takes them there, and must not hold them already.
        run = quote! {
            #(#locks)*
            fn __locked() { #run }
            if ::synctest::__private::runs_body() { #run } else { __locked() }
        };
    }
    let test = quote! {
        #(#attributes)*
        #register
        #visibility fn #name() {
            #definition
            #run
        }
    };
    Ok(if has(Role::Ignore) { test } else { quote!(::synctest::__where_supported! { #test }) })
}

//! Why a value cannot be read.

/// How many names an error lists.
const MAX_LISTED: usize = 40;

/// Why [`Binary::locate_value`](crate::Binary::locate_value) failed. The message leaves the function
/// for the caller to name. A variant's `String` is the parameter or member at fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ValueError {
    #[error("the file is not for x86-64 or AArch64, or it has changed")]
    UnsupportedFile,
    #[error(
        "no debug information gives the function's types, so only ret and arg1 to arg6 can be read. Build with -g, or install the debug package"
    )]
    NoDebugInfo,
    #[error("the function has no parameter `{name}`. It has {}", list(.parameters))]
    NoSuchParameter {
        name: String,
        parameters: Vec<String>,
    },
    #[error("`{parent}` has no member `{name}`. It has {}", list(.members))]
    NoSuchMember {
        parent: String,
        name: String,
        members: Vec<String>,
    },
    #[error("the function returns nothing")]
    NoReturnValue,
    #[error(
        "`{0}` is a floating-point number, and only integers, pointers and C strings can be read"
    )]
    Float(String),
    #[error("`{0}` is a bit field, which cannot be read")]
    BitField(String),
    #[error("`{0}` is a struct that is passed by value, which cannot be read")]
    StructByValue(String),
    #[error("`{name}` is a struct, so name one of its members. It has {}", list(.members))]
    WholeStruct { name: String, members: Vec<String> },
    #[error("`{0}` is an array. Only an array of characters can be read, with /s")]
    Array(String),
    #[error("`{0}` is not an integer of up to 64 bits, a pointer or a C string")]
    UnsupportedType(String),
    #[error("`{0}` is not a struct or a pointer to one, so it has no members")]
    NoMembers(String),
    #[error("the debug information does not define the struct of `{0}`")]
    IncompleteStruct(String),
    #[error("`{0}` is not a pointer or an array of characters, so /s does not apply")]
    NotText(String),
    #[error("`{0}` is optimized out")]
    OptimizedOut(String),
    #[error(
        "neither the debug information nor the calling convention says where `{0}` is at the function's entry"
    )]
    UnknownLocation(String),
    #[error("the path needs more than {} reads of memory", super::MAX_READS)]
    TooDeep,
}

fn list(names: &[String]) -> String {
    match names.len() {
        0 => "none".into(),
        1..=MAX_LISTED => names.join(", "),
        all => format!(
            "{} and {} more",
            names[..MAX_LISTED].join(", "),
            all - MAX_LISTED
        ),
    }
}

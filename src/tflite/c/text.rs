//! Makes identifiers, comments and string literals of any text. All of them are ASCII.

/// The keywords of C and C++, and names that compilers and TFLite Micro define.
const KEYWORDS: &str = "alignas alignof and and_eq asm auto bitand bitor bool break case catch \
    char char8_t char16_t char32_t class co_await co_return co_yield compl complex concept const \
    const_cast consteval constexpr constinit continue decltype default delete do double \
    dynamic_cast else enum explicit export extern false float for friend goto if inline int long \
    mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public \
    register reinterpret_cast requires restrict return short signed sizeof static static_assert \
    static_cast struct switch template this thread_local throw true try typedef typeid typename \
    typeof typeof_unqual union unsigned using virtual void volatile while xor xor_eq \
    NULL offsetof main std tflite flatbuffers linux unix i386 setup loop";

/// Functions of the C library that a model might be named after. The linker would confuse the two.
const LIBRARY: &str = "abort abs alloca assert atoi bcmp bcopy bzero calloc clock close div errno \
    execl execle execlp execv execve execvp exit ffs ffsl ffsll fork fprintf fputc fputs free \
    fscanf fwrite getchar gettext imaxabs index isalnum isalpha isascii isblank iscntrl isdigit \
    isgraph isinf islower isnan isprint ispunct isspace isupper isxdigit labs link llabs malloc \
    memchr memcmp memcpy memmove mempcpy memset open pause pipe poll printf putc putchar puts \
    qsort raise rand random read realloc remove rename rindex scanf select signal sleep snprintf \
    sprintf sscanf stat stderr stdin stdout stpcpy stpncpy strcasecmp strcat strchr strcmp strcpy \
    strcspn strdup strftime strlen strncasecmp strncat strncmp strncpy strndup strnlen strpbrk \
    strrchr strspn strstr sync system time toascii tolower toupper vfprintf vprintf vsnprintf \
    vsprintf wait write";

/// Each of these also has a form that ends in `f`, and one that ends in `l`.
const MATH: &str = "acos acosh asin asinh atan atan2 atanh cabs cacos cacosh carg casin casinh \
    catan catanh cbrt ccos ccosh ceil cexp cimag clog clog10 conj copysign cos cosh cpow cproj \
    creal csin csinh csqrt ctan ctanh drem erf erfc exp exp10 exp2 expm1 fabs fdim finite floor \
    fma fmax fmin fmod frexp gamma hypot ilogb j0 j1 jn ldexp lgamma llrint llround log log10 \
    log1p log2 logb lrint lround modf nan nearbyint nextafter nexttoward pow pow10 remainder \
    remquo rint round roundeven scalb scalbln scalbn signbit significand sin sincos sinh sqrt tan \
    tanh tgamma trunc y0 y1 yn";

/// The runs of ASCII letters and digits, joined by single underscores. Names with more are reserved.
pub fn words(text: &str) -> String {
    let runs = text.split(|c: char| !c.is_ascii_alphanumeric());
    Vec::from_iter(runs.filter(|run| !run.is_empty())).join("_")
}

pub fn array_name(stem: &str) -> String {
    let name = words(stem);
    let is_in = |list: &str, name: &str| list.split(' ').any(|taken| taken == name);
    let is_taken = [KEYWORDS, LIBRARY, MATH].iter().any(|list| is_in(list, &name))
        || name.strip_suffix(['f', 'l']).is_some_and(|plain| is_in(MATH, plain))
        || name.ends_with("_t");
    match name.chars().next() {
        None => "model".into(),
        Some(first) if first.is_ascii_digit() || is_taken => format!("model_{name}"),
        Some(_) => name,
    }
}

/// Text that cannot open or close a comment, join two lines, or form a trigraph.
pub fn in_comment(text: &str) -> String {
    let escape = |c: char| match c {
        ' '..='~' if !matches!(c, '*' | '\\' | '?') => c.into(),
        _ => format!("<U+{:04X}>", u32::from(c)),
    };
    text.chars().map(escape).collect()
}

/// An octal escape ends after three digits, where a hexadecimal one would run on.
pub fn string_literal(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b' '..=b'~' if !matches!(byte, b'"' | b'\\' | b'?') => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", String::from_iter(text.bytes().map(escape)))
}

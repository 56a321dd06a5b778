/* Reads formulas by recursive descent. They are the library's own text, never a user's. */
#include "dist/formula.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "rewrite/producers.h"

typedef struct {
    ebb_scope *scope;
    const char *at;
} reader;

typedef struct {
    const char *symbol;
    int strength;
    ebb_val (*apply)(ebb_graph *g, ebb_val x, ebb_val y);
} infix;

enum { PREFIX_STRENGTH = 6 };

static bool is_number(ebb_graph *g, ebb_val x, double number) {
    double value;
    return ebb_uniform_value(g, x, &value) && value == number && ebb_rank(g, x) == 0;
}

/* A scale is often the root of a variance, and a density then needs no root. Where the variance is
 * negative, the logarithm of the scale still makes the density NaN. */
static ebb_val power(ebb_graph *g, ebb_val x, ebb_val y) {
    if (!is_number(g, y, 2))
        return ebb_pow(g, x, y);
    ebb_val variance =
        ebb_made_by(g, x, EBB_OP_DIV) ? ebb_radicand_of(g, ebb_operand(g, x, 1)) : EBB_NONE;
    if (ebb_is_none(variance))
        return ebb_square(g, x);
    ebb_val deviation = ebb_operand(g, x, 0);
    return ebb_mul(g, deviation, ebb_div(g, deviation, variance));
}

static ebb_val greater(ebb_graph *g, ebb_val x, ebb_val y) {
    ebb_val radicand = is_number(g, y, 0) ? ebb_radicand_of(g, x) : EBB_NONE;
    return ebb_gt(g, ebb_is_none(radicand) ? x : radicand, y);
}

/* Longer symbols come before their prefixes. */
static const infix operators[] = {
    {"*", 5, ebb_mul}, {"-", 4, ebb_sub}, {"+", 4, ebb_add}, {"/", 5, ebb_div}, {"^", 7, power},
    {"<=", 3, ebb_le}, {">=", 3, ebb_ge}, {"==", 3, ebb_eq}, {"!=", 3, ebb_ne}, {"<", 3, ebb_lt},
    {">", 3, greater}, {"&", 2, ebb_and}, {"|", 1, ebb_or},
};

bool ebb_word_is(ebb_word word, const char *text) {
    return text[0] == word.text[0] && strncmp(text, word.text, word.length) == 0 &&
           text[word.length] == '\0';
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static ebb_word take_word(const char **at) {
    ebb_word word = {.text = *at};
    while ((**at >= 'a' && **at <= 'z') || (**at >= 'A' && **at <= 'Z') || is_digit(**at) ||
           **at == '_')
        (*at)++;
    word.length = (size_t)(*at - word.text);
    return word;
}

bool ebb_next_parameter(const char **list, ebb_word *name, ebb_word *support) {
    if (!*list)
        return false;
    *list += strspn(*list, " ");
    *name = take_word(list);
    *list += **list == ':';
    *support = take_word(list);
    return name->length > 0;
}

static void define(ebb_scope *scope, ebb_word word, ebb_val value, const char *unread) {
    if (scope->nnames == EBB_FORMULA_MAX_NAMES) {
        ebb_graph_fail(scope->g, EBB_ERR_LIMIT, "a formula defines too many names");
        return;
    }
    scope->names[scope->nnames].word = word;
    scope->names[scope->nnames].unread = unread;
    scope->names[scope->nnames++].value = value;
}

void ebb_scope_define(ebb_scope *scope, const char *name, ebb_val value) {
    define(scope, (ebb_word){name, strlen(name)}, value, NULL);
}

void ebb_scope_open(ebb_scope *scope, ebb_graph *g, const char *parameters, const ebb_val *values,
                    size_t nvalues, ebb_val x) {
    ebb_type common = {.dtype = ebb_default_float(g), .weak = true};
    for (size_t i = 0; i < nvalues; i++)
        common = ebb_promote_types(g, common, ebb_type_of(g, values[i]));
    if (!ebb_is_none(x))
        common = ebb_promote_types(g, common, ebb_type_of(g, x));
    if (ebb_is_split(common.dtype)) /* Widens half precision, and refuses complex numbers. */
        common = ebb_type_of(g, ebb_to_float(g, ebb_int_as(g, common.dtype, 0)));
    *scope = (ebb_scope){.g = g, .dtype = common.dtype};

    size_t count = 0;
    for (ebb_word name, support; ebb_next_parameter(&parameters, &name, &support); count++)
        if (count < nvalues)
            define(scope, name, ebb_convert(g, values[count], scope->dtype), NULL);
    if (count != nvalues)
        ebb_graph_fail(g, EBB_ERR_VALUE, "expected %zu parameters, not %zu", count, nvalues);
    if (!ebb_is_none(x))
        ebb_scope_define(scope, "x", ebb_convert(g, x, scope->dtype));
}

static char peek(reader *r) {
    while (*r->at == ' ')
        r->at++;
    return *r->at;
}

static bool accept(reader *r, char c) {
    bool found = peek(r) == c;
    r->at += found;
    return found;
}

static ebb_val malformed(reader *r, const char *where) {
    r->at = "";
    return ebb_graph_fail(r->scope->g, EBB_ERR_VALUE, "cannot read a formula at \"%.30s\"", where);
}

/* Plain decimals only: strtod would follow the host's locale. */
static ebb_val read_number(reader *r) {
    double digits = 0, divisor = 1;
    for (bool fraction = false; is_digit(*r->at) || *r->at == '.'; r->at++) {
        if (*r->at == '.') {
            fraction = true;
            continue;
        }
        digits = 10 * digits + (*r->at - '0');
        divisor *= fraction ? 10 : 1;
    }
    return ebb_float_as(r->scope->g, r->scope->dtype, digits / divisor);
}

static ebb_val read_expression(reader *r, int weakest);

/* Hides the names from `first` on, until `leave` drops those that were defined since. */
static bool enter(ebb_scope *scope, size_t first) {
    if (scope->depth == EBB_FORMULA_MAX_DEPTH) {
        ebb_graph_fail(scope->g, EBB_ERR_LIMIT, "a formula is nested too deeply");
        return false;
    }
    scope->hidden[scope->depth].from = first;
    scope->hidden[scope->depth++].to = scope->nnames;
    return true;
}

static void leave(ebb_scope *scope) {
    scope->nnames = scope->hidden[--scope->depth].to;
}

static ebb_val value_at(ebb_scope *scope, size_t place) {
    reader r = {scope, scope->names[place].unread};
    if (r.at && enter(scope, place)) {
        ebb_val value = read_expression(&r, 0);
        scope->names[place].value = accept(&r, ';') ? value : malformed(&r, r.at);
        scope->names[place].unread = NULL;
        leave(scope);
    }
    return scope->names[place].value;
}

static ebb_val look_up(reader *r, ebb_word word) {
    ebb_scope *scope = r->scope;
    size_t end = scope->nnames;
    for (size_t level = scope->depth + 1; level-- > 0;) {
        size_t first = level ? scope->hidden[level - 1].to : 0;
        for (size_t i = end; i-- > first;) {
            ebb_word known = scope->names[i].word;
            if (known.length == word.length && memcmp(known.text, word.text, word.length) == 0)
                return value_at(scope, i);
        }
        if (level && scope->hidden[level - 1].from < end)
            end = scope->hidden[level - 1].from;
    }
    bool single = scope->dtype == EBB_F32;
    const struct {
        const char *name;
        double value;
    } constants[] = {
        {"log_2pi", 1.8378770664093454836},
        {"log_pi", 1.1447298858494001741},
        {"log_2", M_LN2},
        {"pi", M_PI},
        {"euler", 0.57721566490153286061},
        {"inf", INFINITY},
        {"nan", NAN},
        {"eps", single ? FLT_EPSILON : DBL_EPSILON},
        {"tiny", single ? FLT_MIN : DBL_MIN},
    };
    for (size_t i = 0; i < sizeof constants / sizeof *constants; i++)
        if (ebb_word_is(word, constants[i].name))
            return ebb_float_as(scope->g, scope->dtype, constants[i].value);
    return malformed(r, word.text);
}

static ebb_val skip_argument(reader *r) {
    for (int depth = 0; *r->at && (depth || (*r->at != ',' && *r->at != ')')); r->at++)
        depth += (*r->at == '(') - (*r->at == ')');
    return EBB_NONE;
}

static ebb_val read_choice(reader *r) {
    const char *start = r->at;
    double holds = 0;
    ebb_val condition = read_expression(r, 0), sides[2];
    bool is_known = ebb_uniform_value(r->scope->g, condition, &holds);
    for (int i = 0; i < 2; i++) {
        if (!accept(r, ','))
            return malformed(r, start);
        sides[i] = is_known && i != (holds == 0) ? skip_argument(r) : read_expression(r, 0);
    }
    if (!accept(r, ')'))
        return malformed(r, start);
    return is_known ? sides[holds == 0] : ebb_where(r->scope->g, condition, sides[0], sides[1]);
}

static ebb_val call_term(reader *r, const ebb_rule *term, const ebb_val *arguments, size_t count) {
    if (!enter(r->scope, 0))
        return ebb_poison();
    const char *list = term->parameters;
    size_t i = 0;
    for (ebb_word name, support; ebb_next_parameter(&list, &name, &support) && i++ < count;)
        define(r->scope, name, arguments[i - 1], NULL);
    ebb_val result = i == count ? ebb_formula(r->scope, term->formula) : malformed(r, term->name);
    leave(r->scope);
    return result;
}

static ebb_val read_call(reader *r, ebb_word name) {
    if (ebb_word_is(name, "if"))
        return read_choice(r);
    ebb_val arguments[EBB_FORMULA_MAX_ARGUMENTS];
    size_t count = 0;
    if (peek(r) != ')') {
        do
            arguments[count++] = read_expression(r, 0);
        while (count < EBB_FORMULA_MAX_ARGUMENTS && accept(r, ','));
    }
    const ebb_formula_function *f = ebb_formula_function_named(name);
    const ebb_rule *term = f ? NULL : ebb_term_named(name);
    if (!(f || term) || !accept(r, ')'))
        return malformed(r, name.text);
    if (term)
        return call_term(r, term, arguments, count);
    if (f->unary && count == 1)
        return f->unary(r->scope->g, arguments[0]);
    if (f->binary && count == 2)
        return f->binary(r->scope->g, arguments[0], arguments[1]);
    if (f->general && count == f->arity)
        return f->general(r->scope, arguments);
    return malformed(r, name.text);
}

static ebb_val read_operand(reader *r) {
    if (accept(r, '-'))
        return ebb_neg(r->scope->g, read_expression(r, PREFIX_STRENGTH));
    if (accept(r, '!'))
        return ebb_not(r->scope->g, read_expression(r, PREFIX_STRENGTH));
    if (accept(r, '(')) {
        ebb_val inner = read_expression(r, 0);
        return accept(r, ')') ? inner : malformed(r, r->at);
    }
    if (is_digit(peek(r)))
        return read_number(r);
    ebb_word word = take_word(&r->at);
    if (word.length == 0)
        return malformed(r, r->at);
    return accept(r, '(') ? read_call(r, word) : look_up(r, word);
}

static const infix *next_operator(reader *r) {
    char first = peek(r);
    for (size_t i = 0; i < sizeof operators / sizeof *operators; i++) {
        const char *symbol = operators[i].symbol;
        if (symbol[0] == first && (!symbol[1] || symbol[1] == r->at[1]))
            return &operators[i];
    }
    return NULL;
}

/* Takes every operator that binds more strongly than `weakest`. */
static ebb_val read_expression(reader *r, int weakest) {
    ebb_val left = read_operand(r);
    for (const infix *op; (op = next_operator(r)) && op->strength > weakest;) {
        r->at += strlen(op->symbol);
        ebb_val right = read_expression(r, op->strength);
        left = op->apply(r->scope->g, left, right);
    }
    return left;
}

ebb_val ebb_formula(ebb_scope *scope, const char *text) {
    reader r = {scope, text};
    while (peek(&r)) {
        const char *start = r.at;
        ebb_word name = take_word(&r.at);
        if (name.length == 0 || !accept(&r, '=') || *r.at == '=') {
            r.at = start;
            ebb_val result = read_expression(&r, 0);
            return peek(&r) ? malformed(&r, r.at) : result;
        }
        define(scope, name, ebb_poison(), r.at);
        r.at += strcspn(r.at, ";");
        if (!accept(&r, ';'))
            return malformed(&r, start);
    }
    return EBB_NONE;
}

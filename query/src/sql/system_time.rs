//! Flink's `JOIN b FOR SYSTEM_TIME AS OF a.ts ON ...`, which DataFusion's parser lacks. The clause is moved into `ON`
//! as a call, where the join finds it.

use arrow::datatypes::DataType;
use datafusion::common::internal_err;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::flow::{any_expr, any_node};
use crate::error::{SqlResult, refusal};

const NAME: &str = "FOR SYSTEM_TIME AS OF";
const CLAUSE: [Keyword; 4] = [Keyword::FOR, Keyword::SYSTEM_TIME, Keyword::AS, Keyword::OF];
pub(super) const REMEDY: &str = "with a source, write JOIN b FOR SYSTEM_TIME AS OF a.ts ON a.k = b.k, in any mode but \
                                 per-batch; otherwise leave it out: each batch joins one version of a [table]";

/// The tokens of `sql` with each clause moved. Absent if it has none.
pub(super) fn moved_into_on(sql: &str) -> Option<Vec<TokenWithSpan>> {
    let mut tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location().ok()?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let mut has_moved = false;
    while move_first(&mut tokens).is_some() {
        has_moved = true;
    }
    has_moved.then_some(tokens)
}

fn move_first(tokens: &mut Vec<TokenWithSpan>) -> Option<()> {
    let keyword =
        |token: &TokenWithSpan| if let Token::Word(word) = &token.token { word.keyword } else { Keyword::NoKeyword };
    let clause = tokens.windows(CLAUSE.len()).position(|words| words.iter().map(keyword).eq(CLAUSE))?;
    // The time is a name, with dots, or a call with no arguments.
    let mut end = clause + CLAUSE.len() + 1;
    while matches!(tokens.get(end)?.token, Token::Period | Token::LParen) {
        end += 2;
    }
    // Only an alias stands between the time and ON.
    let on = end + tokens[end..].iter().take(3).position(|token| keyword(token) == Keyword::ON)?;
    let span = tokens[clause].span;
    let spanned = |token| TokenWithSpan::new(token, span);
    let mut call = vec![spanned(Token::make_word(NAME, Some('"'))), spanned(Token::LParen)];
    call.extend_from_slice(&tokens[clause + CLAUSE.len()..end]);
    call.extend([Token::RParen, Token::make_keyword("AND")].map(spanned));
    tokens.splice(on + 1..on + 1, call);
    tokens.drain(clause..end);
    Some(())
}

pub(super) fn function() -> ScalarUDF {
    AsOf(Signature::any(1, Volatility::Immutable)).into()
}

/// The time, if `expr` stands for the clause.
pub(crate) fn time_of(expr: &Expr) -> Option<&Expr> {
    let Expr::ScalarFunction(call) = expr else { return None };
    call.args.first().filter(|_| call.func.inner().is::<AsOf>())
}

pub(crate) fn is_in(node: &LogicalPlan) -> bool {
    any_expr(node, |expr| time_of(expr).is_some())
}

/// Refuses a clause that no join has taken.
pub(crate) fn check_none_left(plan: &LogicalPlan) -> SqlResult<()> {
    if any_node(plan, is_in) {
        return Err(refusal("system_time", "FOR SYSTEM_TIME AS OF joins a stream to the versions in another", REMEDY));
    }
    Ok(())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct AsOf(Signature);

impl ScalarUDFImpl for AsOf {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> SqlResult<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> SqlResult<ColumnarValue> {
        internal_err!("{NAME} was left in the plan")
    }
}

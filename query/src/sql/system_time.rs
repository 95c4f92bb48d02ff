//! Flink's `JOIN b FOR SYSTEM_TIME AS OF a.ts ON ...`, which DataFusion's parser lacks. The clause is moved into `ON`
//! as a call, where the join finds it.

use arrow::datatypes::DataType;
use datafusion::common::internal_err;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::flow::{any_expr, any_node, flows};
use super::lineage::{ColumnRole, TimeBase};
use super::parse::keyword;
use super::trace::Scope;
use crate::error::{SqlResult, refusal};

pub(super) const NAME: &str = "FOR SYSTEM_TIME AS OF";
const CLAUSE: [Keyword; 4] = [Keyword::FOR, Keyword::SYSTEM_TIME, Keyword::AS, Keyword::OF];
pub(super) const REMEDY: &str = "with a source, write JOIN b FOR SYSTEM_TIME AS OF a.ts ON a.k = b.k, in any mode but \
                                 per-batch; otherwise leave it out: each batch joins one version of a [table]";

/// `tokens` has no spaces.
pub(super) fn move_into_on(tokens: &mut Vec<TokenWithSpan>) {
    while move_first(tokens).is_some() {}
}

fn move_first(tokens: &mut Vec<TokenWithSpan>) -> Option<()> {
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

/// Drops the clause from a join with a `[table]` as of the batch time, which is what any join with one reads.
pub(super) fn without_lookups(plan: LogicalPlan) -> SqlResult<LogicalPlan> {
    let drop_clause = |node: LogicalPlan| {
        let LogicalPlan::Join(join) = &node else { return Ok(Transformed::no(node)) };
        if !is_in(&node) || flows(&join.right) {
            return Ok(Transformed::no(node));
        }
        let (scope, mut join) = (Scope::over([&*join.left])?, join.clone());
        let is_now = |time: &Expr| scope.trace(time).is_ok_and(|time| time.role == ColumnRole::Time(TimeBase::Batch));
        let parts = join.filter.take().into_iter().flat_map(split_conjunction_owned);
        join.filter = conjunction(parts.filter(|part| !time_of(part).is_some_and(is_now)));
        Ok(Transformed::yes(LogicalPlan::Join(join)))
    };
    if any_node(&plan, is_in) { plan.transform_up(drop_clause).data() } else { Ok(plan) }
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

# Prints the conditional logistic slopes that tests/models/glm/test_small_levels.py expects.
library(survival)
d <- read.csv("data/panel.csv")
d$set <- (seq_len(nrow(d)) - 1) %/% 4
for (right in c("x + z + strata(set)", "x + a + offset(log(z)) + strata(set)",
                "x + z + factor(year) + strata(set)", "x + z + strata(firm, year)")) {
  fit <- clogit(as.formula(paste("event ~", right)), d, method = "exact", eps = 1e-13, toler.chol = 1e-14)
  cat(right, sprintf("%.9f", coef(fit)), "\n")
}

# Writes data/panel.csv and glm.csv. Run it in this folder: Rscript glm.R
library(splines)
set.seed(1)
n <- 160
d <- data.frame(
  x = round(rnorm(n), 3), z = round(runif(n, 1, 5), 3), w = sample(1:4, n, TRUE),
  a = sample(c("p", "q", "r"), n, TRUE), b = sample(c("u", "v"), n, TRUE),
  firm = sample(1:10, n, TRUE), year = sample(2001:2005, n, TRUE)
)
linear <- 0.4 * d$x + 0.3 * (d$a == "q") + 0.05 * d$firm - 0.3
d$amount <- round(rgamma(n, 3, 3 / exp(linear)), 4)
d$count <- rpois(n, d$z * exp(linear))
d$event <- rbinom(n, 1, plogis(linear))
write.csv(d, "data/panel.csv", row.names = FALSE, quote = FALSE)

right_sides <- c(
  "x * a + b", "a * b - 1", "a:b", "x:a + z", "a / x", "(x + z + a)^2",
  "poly(x, 3) + scale(z)", "bs(x, df = 5) + log(z):b", "bs(z, knots = c(2, 3), degree = 2)",
  "poly(z, 2, raw = TRUE) * b", "x + z + I(x + z) + I(x^2)", "x + a + offset(log(z))"
)
families <- list(
  "log(amount)" = gaussian(), event = binomial(), count = poisson(), amount = Gamma("log")
)
rows <- NULL
for (response in names(families)) for (number in seq_along(right_sides)) {
  formula <- paste(response, "~", right_sides[number])
  d$used <- if (number %% 2) d$w else 1
  # The tolerance for convergence also sets that for aliasing, so aliased fits start from a default.
  fit <- glm(as.formula(formula), families[[response]], d, weights = used)
  kept <- model.matrix(fit)[, !is.na(coef(fit))]
  exact <- glm.fit(kept, fit$y, d$used, offset = fit$offset, family = families[[response]],
                   control = list(epsilon = 1e-15, maxit = 200))
  estimates <- replace(coef(fit), !is.na(coef(fit)), coef(exact))
  rows <- rbind(rows, data.frame(
    formula, family = tolower(families[[response]]$family), weighted = number %% 2,
    coefficients = paste(signif(estimates, 11), collapse = " ")
  ))
}
write.csv(rows, "glm.csv", row.names = FALSE)

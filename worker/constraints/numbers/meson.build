numbers = declare_dependency(
  link_with: static_library(
    'numbers',
    ['decimal.c', 'interval.c', 'number_rule.c', 'number_search.c', 'spelling.c'],
    dependencies: workspace,
    kwargs: internal_library,
  ),
  dependencies: workspace,
)

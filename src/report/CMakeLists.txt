gpubench_layer(report USES results
  SOURCES csv.cpp dashboards.cpp html.cpp junit.cpp markdown.cpp report.cpp results_page.cpp terminal.cpp)

gpubench_layer(report USES results
  SOURCES chart.cpp comparison_page.cpp csv.cpp dashboards.cpp html.cpp junit.cpp markdown.cpp report.cpp
          results_page.cpp terminal.cpp)
gpubench_embed(gpubench_report html_assets ${CMAKE_CURRENT_SOURCE_DIR}/report.css ${CMAKE_CURRENT_SOURCE_DIR}/report.js)

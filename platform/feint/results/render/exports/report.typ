// The layout of report.pdf. pdf.py gives the content as JSON, whose strings are never read as markup.
#let report = json(bytes(sys.inputs.report))

#let page-width = 180mm
#let padding = 4pt
// A column of words gets at least this much, and a longer heading or detail is wrapped.
#let least-width = 26mm
// No column gets more, unless a figure needs it.
#let most-width = 60mm
#let quiet = rgb("#57606a")

#set document(title: report.title, date: none)
#set page(paper: "a4", margin: (x: 15mm, y: 18mm), numbering: "1")
#set text(font: "DejaVu Sans", size: 8pt, ligatures: false)
#show heading.where(level: 1): set block(above: 2em)
#show heading.where(level: 2): set block(above: 1.6em, below: 0.8em)
#show heading.where(level: 2): set text(size: 8.5pt)

// A word that is wider than `width` may break anywhere.
#let wrapped(words, width) = {
  show regex("\S{8,}"): word => context {
    if measure(word).width > width + 0.01pt { word.text.clusters().map(box).join() } else { word }
  }
  words
}

#let entry(cell, width: page-width) = {
  text(weight: if cell.strong { "bold" } else { "regular" }, wrapped(cell.text, width))
  if cell.detail != "" {
    linebreak()
    text(size: 0.85em, fill: quiet, wrapped(cell.detail, width))
  }
}

#let widest(contents) = calc.max(1pt, ..contents.map(content => measure(content).width))

// The least width of a column, at which no figure is broken, and the width at which nothing is wrapped.
#let widths-of(data, column) = {
  let cells = data.rows.map(row => row.at(column))
  let title = data.header.at(column)
  let least = calc.min(widest(cells.map(entry) + title.split().map(strong)), least-width)
  if column not in data.text_columns {
    least = calc.max(least, widest(cells.map(cell => entry(cell + (detail: "")))))
  }
  let most = calc.min(widest(cells.map(entry) + (strong(title),)), most-width)
  (least: least, most: calc.max(least, most))
}

// The columns of each part of a table that is too wide for the page. Every part starts with the first column.
#let parts-of(widths) = {
  let parts = ((0,),)
  for column in range(1, widths.len()) {
    let needed = (..parts.last(), column).map(index => widths.at(index).least + 2 * padding).sum()
    if needed > page-width and parts.last().len() > 1 { parts.push((0,)) }
    parts.last().push(column)
  }
  parts
}

#let part(data, columns, widths) = {
  let own = columns.map(column => widths.at(column))
  let spare = page-width - own.map(width => width.least + 2 * padding).sum()
  let wanted = own.map(width => width.most - width.least).sum()
  let share = if wanted > spare { calc.max(spare, 0pt) / wanted } else { 1 }
  let inner = own.map(width => width.least + share * (width.most - width.least) + 0.1pt)
  let placed = columns.zip(inner)
  table(
    columns: inner.map(width => width + 2 * padding),
    inset: padding,
    align: columns.map(column => if column in data.text_columns { left } else { right }),
    stroke: (x, y) => (bottom: if y == 0 { 0.8pt + quiet } else { 0.4pt + luma(220) }),
    table.header(..placed.map(((column, width)) => align(bottom, strong(wrapped(data.header.at(column), width))))),
    ..data.rows.map(row => placed.map(((column, width)) => entry(row.at(column), width: width))).flatten(),
  )
}

#let data-table(data) = context {
  set table.cell(breakable: false)
  let widths = range(data.header.len()).map(column => widths-of(data, column))
  for columns in parts-of(widths) {
    // The notes stay on the page of the last rows.
    block(sticky: columns.last() == widths.len() - 1 and data.notes != (), part(data, columns, widths))
  }
  set text(size: 7pt, fill: quiet)
  list(..data.notes.map(note => wrapped(note, page-width - 6mm)))
}

#text(size: 18pt, weight: "bold", wrapped(report.title, page-width))

#for (place, section) in report.sections.enumerate() {
  if place > 0 and report.sections.at(place - 1).is_first_page and not section.is_first_page { pagebreak() }
  heading(level: 1, section.title)
  let colour = rgb(if section.preface.starts-with("PASS") { "#116329" } else { "#b3261e" })
  if section.preface != "" { par(text(fill: colour, weight: "bold", section.preface)) }
  for sentence in section.lead { par(wrapped(sentence, page-width)) }
  for data in section.blocks {
    if data.title != "" { heading(level: 2, wrapped(data.title, page-width)) }
    if "svg" in data { image(bytes(data.svg), format: "svg", alt: data.title) } else { data-table(data) }
  }
  list(..section.notes.map(note => wrapped(note, page-width - 6mm)))
}

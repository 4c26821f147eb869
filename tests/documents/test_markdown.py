import pytest
from selectolax.lexbor import LexborHTMLParser

from toolcrib.documents.html.markdown import Writer
from toolcrib.documents.html.page import tree_of

CASES = {
    "headings": ("<h1>A</h1><p>b\n c</p><h3>D <a href='#d'>¶</a></h3>", "# A\n\nb c\n\n### D"),
    "emphasis leaves words whole": ("<p>un<b>believ</b>able <i>x</i></p>", "unbelievable x"),
    "line breaks": ("<p>a<br>b<br><br><br>c</p>", "a\nb\n\nc"),
    "nested lists": (
        "<ol start=9><li>a<ul><li>b</ul><li><p>c</p></ol>",
        "9. a\n   - b\n10. c",
    ),
    "a sublist beside its item": ("<ul><li>a</li><ul><li>b</ul></ul>", "- a\n  - b"),
    "quotes": ("<blockquote><p>a<p>b</blockquote>", "> a\n>\n> b"),
    "code keeps its layout": (
        "<pre><code class='language-py'>if a &lt; b:\n\n    <b>go</b>()\n</code></pre>",
        "```py\nif a < b:\n\n    go()\n```",
    ),
    "code keeps its tabs": ("<ul><li><pre>a\n\t\tb</pre>", "- ```\n  a\n  \t\tb\n  ```"),
    "a language named further out": (
        "<div class=highlight-c><div><pre>x;</pre></div></div>",
        "```c\nx;\n```",
    ),
    "code in a list": ("<ul><li>a<pre>b\n  c</pre></ul>", "- a\n  ```\n  b\n    c\n  ```"),
    "a fence in code": ("<pre>```\nx\n```</pre>", "````\n```\nx\n```\n````"),
    "code with an element a line": ("<pre><div>a</div><div> b</div></pre>", "```\na\n b\n```"),
    "line numbers": (
        "<table><tr><td class=linenos><pre>1\n2</pre><td><pre>a\nb</pre></table>",
        "```\na\nb\n```",
    ),
    "inline code": ("<p><code>a_b</code>, <code>`c`</code></p>", "`a_b`, `` `c` ``"),
    "links": (
        "<p>see<a href='../a b(1)'> this </a>and <a href='javascript:x()'>that</a></p>",
        "see [this](https://a.example/a%20b%281%29) and that",
    ),
    "a broken link": ("<a href='http://['>a</a>", "a"),
    "a card": (
        "<a href=/p><h2>Pan</h2><p>$5</p></a>",
        "## [Pan](https://a.example/p)\n\n$5",
    ),
    "tables": (
        "<table><caption>T</caption><tr><th>a<th>b<tr><td>x|y<td><p>1<p>2<tr><td><td>3</table>",
        "T\n\n| a | b |\n| --- | --- |\n| x\\|y | 1 2 |\n|  | 3 |",
    ),
    "spans keep the columns": (
        "<table><tr><th colspan=2>a<th>b<tr><td rowspan=2>c<td>d<td>e<tr><td>f<td>g</table>",
        "| a | (merged) | b |\n| --- | --- | --- |\n| c | d | e |\n| c (merged) | f | g |",
    ),
    "a table for layout": ("<table><tr><td><h2>A</h2><p>b</table>", "## A\n\nb"),
    "powers and formulas": (
        "<p>10<sup>2</sup> <math alttext='x^2'><mi>x</mi></math></p>",
        "10^2 x^2",
    ),
    "indices": (
        "<p>101<sub>2</sub> 2<sup>n+1</sup> x<sub>i</sub><sup>2</sup> 10<sup>2</sup>5"
        " 1<sup>st</sup> a<sup>[3]</sup> 2<span style='vertical-align: super'>8</span>"
        " <code>2<sup>31</sup></code>",
        "101_2 2^{n+1} x_i^2 10^2 5 1st a[3] 2^8 `2^31`",
    ),
    "MathML with no source": (
        "<math><mn>2</mn><mfrac><mn>3</mn><mn>4</mn></mfrac><mo>=</mo><msqrt><msup><mi>x</mi>"
        "<mn>2</mn></msup></msqrt><mtable><mtr><mtd><mn>1</mn></mtd><mtd><mn>2</mn></mtd></mtr>",
        r"2\frac{3}{4}=\sqrt{x^{2}}\begin{matrix}1 & 2\end{matrix}",
    ),
    "numbers of list items": (
        "<ol reversed><li>a<li>b</ol><ol><li value=7>c<li>d</ol>",
        "2. a\n1. b\n\n7. c\n8. d",
    ),
    "lines that a style keeps": (
        "<p style='white-space:pre-wrap'>if a:\n    <b>go</b>()\nend</p><p>b\nc",
        "if a:\n    go()\nend\n\nb c",
    ),
    "a style in capitals": ("<p style='WHITE-SPACE: pre'>a\nb", "a\nb"),
    "lines that a style sheet keeps": (
        "<style>.post{white-space: pre-line}</style><ul><li class=post>a\nb</ul>",
        "- a\n  b",
    ),
    "struck text": ("<p><del>$9</del> $5</p>", "~~$9~~ $5"),
    "struck blocks": ("<del><p>$9</p><p>$7</p></del>", "~~$9~~\n\n~~$7~~"),
    "labels side by side": ("<p><span>Acme</span><span>Pan</span></p>", "Acme Pan"),
    "what cannot be read": ("<p>a<script>b</script><!--c--><svg><text>d</text></svg></p>", "a"),
}


@pytest.mark.parametrize(("html", "markdown"), CASES.values(), ids=CASES)
def test_structure_is_kept(html, markdown):
    tree = tree_of(LexborHTMLParser(html))
    assert Writer("https://a.example/docs/page").write(tree) == markdown

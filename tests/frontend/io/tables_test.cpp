#include "tests/frontend/io/cases.h"

namespace sparloom::io {
namespace {

using namespace std::string_literals;

TEST(EdgeList, FindsTheColumns) {
  expect_matrices({
      {"a.txt", "# FromNodeId\tToNodeId\n0\t3\n1 0\n0 3\n", "4x4 (0,3)=2 (1,0)=1"},
      {"a.csv", "0,0,1\n0, 2, 2\n2,1,3.0\n", kSmall},
      {"a.csv", "\"a\";\"b\";\"cost\"\r\n\"0\";0;1;\r\n;;\r\n0;2;2\r\n2;1;3\r\n", kSmall},
      {"a.csv", ",src,dst,weight\n0,0,0,1\n1,0,2,2\n2,2,1,3\n", kSmall},
      {"a.csv", ",a,b\n0,1,0\n", "2x2 (1,0)=1"},
      {"a.csv", "Weight,Target,Source,label\n1,0,0,\"x,y\"\n2,2,0,\n3,1,2,z\n", kSmall},
      {"a.tsv", "Source node\tTarget node\n1.000000e+00\t0\n", "2x2 (1,0)=1"},
      {"a.csv", "source,target,a,b\n0,0,x,y\n", "1x1 (0,0)=1", {.pattern = true}},
      {"a.csv", "source,target,a,b\n0,0,1,2\n", "a.csv:1: error: cannot tell the columns"},
      {"a.csv", "source,target\n", "a.csv:1: error: the file holds no edges"},
      {"a.csv", "0,1\n1,2,3\n", "a.csv:2: error: the first line has 2 fields, but this one has 3"},
      {"a.csv", "0,1\n#N/A,2\n", "a.csv:2: error: the source is '#N/A'"},
      {"a.csv", "0,1,2,3\n", "a.csv:1: error: an edge is"},
      {"a.csv", "0,x\n0,1\n", "a.csv:1: error: the target is 'x'"},
      {"a.csv", "0;1;2,5\n", "a.csv:1: error: the weight is '2,5'"},
      {"a.txt", "0 1\n-1 0\n", "a.txt:2: error: the source is '-1'"},
  });
}

TEST(EdgeList, ReadsWhatProgramsAndPeopleWrite) {
  expect_matrices({
      {"a.dat", "0::0::1::978300760\n0::2::2::978302109\n2::1::3::978301968\n", kSmall},
      {"a.edges", "0 0 {}\n0 2 {'kind': 'a, b', 'weight': 2}\n2 1 {'weight': 3.0, 'age': 9}\n", kSmall},
      {"a.csv", ",0,1,2\n0,0,0,1\n1,0,2,2\n2,2,1,3\n", kSmall},
      {"a.csv", "Roads,,\nSaved 2024-05-17\n,,\nfrom,to,km\n0,0,1\n0,2,2\n2,1,3\n", kSmall},
      {"a.csv", "All the roads\n0,0,1\n0,2,2\n2,1,3\n", kSmall},
      {"a.csv", "Roads,,\nSaved in 2024,,\n0,0,1\n0,2,2\n2,1,3\n", kSmall},
      {"a.csv", "note,src,dst,km,by\na;b;c;d;e;f,0,0,1,car\n,0,2,2,\n,2,1,3,bus\n", kSmall},
      {"a.csv", "节点1,节点2\n0,1\n", "2x2 (0,1)=1"},
      {"a.tsv", "src\tdst\tkm\n0 0 1\n0\t\t2\t2\n2\t1\t3\n", kSmall},
      {"a.csv", "src,dst,open\n0,1,True\n1,0,FALSE\n", "2x2 (0,1)=1 (1,0)=0"},
      {"a.txt",
       "4 3\n1 2\n2 3\n3 4\n",
       "5x5 (1,2)=1 (2,3)=1 (3,4)=1 (4,3)=1",
       {},
       "looks like the graph's sizes"},
      {"a.csv", "a,b\nc,d\n0,1\n", "a.csv:2: error: the source is 'c'"},
  });
}

TEST(EdgeList, TakesOptions) {
  const std::string ratings = "user,film,Stars,note\n0,2,3.5,so so\n1,0,4,\n";
  expect_matrices({
      {"a.txt", "1 1 1\n1 3 2\n3 2 3\n", kSmall, {.base = 1}},
      {"a.txt", "1 2\n0 1\n", "a.txt:2: error: the source is 0, but ids start from 1", {.base = 1}},
      {"a.txt", "1 0 5\n1 1 7\n", "2x2 (0,1)=5 (1,0)=5 (1,1)=7", {.symmetric = true}},
      {"a.txt", "0 1 4\n0 0 9\n0 1 3\n", "2x2 (0,0)=9 (0,1)=4 (0,1)=3", {.repeats = Repeats::keep}},
      {"a.csv", ratings, "3x3 (0,2)=3.5 (1,0)=4", {.columns = {"user", "film", "stars"}}},
      {"a.csv", ratings, "3x3 (0,1)=1 (2,0)=1", {.columns = {"1", "user"}}},
      {"a.txt", "# u v a b\n0 1 2 3\n", "2x2 (0,1)=3", {.columns = {"u", "v", "b"}}},
      {"a.tsv", "Die Hard\t0\t1\t5\n", "2x2 (0,1)=5", {.columns = {"1", "2", "3"}}},
      {"a.tsv",
       "0\t1\t5\t9\n1\t0\t\t9\n",
       "a.tsv:2: error: the first line has 4",
       {.columns = {"0", "1", "2"}}},
      {"a.csv",
       ratings,
       "a.csv:1: error: there is no column 'who'; the heading has 'user', ",
       {.columns = {"who", "1"}}},
      {"a.csv", ratings, "a.csv:1: error: there is no column 4", {.columns = {"0", "4"}}},
      {"a.csv", ratings, "a.csv:1: error: the option columns must name 2 ids", {.columns = {"0"}}},
      {"a.mtx", kReal + "1 1 0\n", "a.mtx: error: the option base is only for", {.base = 1}},
      {"a.mtx", kReal + "1 2 0\n", "a.mtx: error: a symmetric matrix must be square", {.symmetric = true}},
  });
}

TEST(EdgeList, TakesAShape) {
  expect_matrices({
      {"a.txt", "0 1\n2 0\n", "5x2 (0,1)=1 (2,0)=1", {.shape = {5, 2}}},
      {"a.txt", "0 1\n2 0\n", "3x2 (0,1)=1 (2,0)=1", {.shape = {-1, 2}}},
      {"a.txt", "0 99999999999999\n", "1x100000000000000 (0,99999999999999)=1", {.shape = {1, -1}}},
      {"a.txt",
       "1 2\n2 3\n",
       "a.txt:2: error: the id 3 is too large for axis 1, whose extent is 3; if ids start from 1",
       {.shape = {3, 3}}},
      {"a.mtx", kReal + "1 2 0\n", "a.mtx: error: the file's shape is 1 x 2, not 3 x 2", {.shape = {3, -1}}},
  });
}

TEST(EdgeList, NeverTakesATimeForAWeight) {
  const std::string ones = "2x2 (0,1)=1 (1,0)=1";
  const std::string times = "0 1 1082040961\n1 0 1082155839\n";
  const std::string warning = "column 2 holds times";
  expect_matrices({
      {"a.csv", "src,dst,time\n0,1,5\n1,0,6\n", ones, {}, warning},
      {"a.txt", "# FromNodeId ToNodeId UnixTS\n0 1 5\n1 0 6\n", ones, {}, warning},
      {"a.txt", times, ones, {}, warning},
      {"a.tsv", "a\tb\tseen\n0\t1\t2024-05-17 10:00\n1\t0\t2024-05-18 11:30\n", ones, {}, warning},
      {"a.txt", times, ones, {.pattern = true}},
      {"a.txt", times, ones, {.columns = {"0", "1"}}},
      {"a.txt", times, "2x2 (0,1)=1082040961 (1,0)=1082155839", {.columns = {"0", "1", "2"}}},
      {"a.txt", "0 1 1000000000\n1 0 2000000000\n", "2x2 (0,1)=1000000000 (1,0)=2000000000"},
      {"a.txt", "# edges over time\n0 1 5\n", "2x2 (0,1)=5"},
      {"a.csv", "src,dst,travel_time\n0,1,5\n", "2x2 (0,1)=5"},
      {"a.csv", "userId,movieId,timestamp,rating\n0,1,7,4.5\n", "2x2 (0,1)=4.5"},
      {"a.csv", "0,1,-4,1407470400\n1,0,9,1376539200.5\n", "2x2 (0,1)=-4 (1,0)=9"},
      {"a.csv", "time,a,b\n7,0,1\n", "a.csv:1: error: cannot tell the columns"},
  });
}

TEST(EdgeList, ObeysKonectsHeader) {
  expect_matrices({
      {"out.a", "% sym unweighted\n% 2 4 4\n1 2\n3 3\n", "4x4 (0,1)=1 (1,0)=1 (2,2)=1"},
      {"out.a", "% asym unweighted\n% 1 1 1\n1 2 1082040961\n", "2x2 (0,1)=1"},
      {"out.a", "% bip weighted\n1 3\t4.5\t881250949\n", "1x3 (0,2)=4.5"},
      {"out.a", "% asym positive\n% 4 2 2\n1 2\n1 2 3 \\N\n", "2x2 (0,1)=4"},
      {"out.a",
       "% asym unweighted\n% 9 2 2\n1 2\n",
       "2x2 (0,1)=1",
       {},
       "gives 9 entries, but the file lists 1"},
      {"out.a", "% sym unweighted\n0 1\n", "2x2 (0,1)=1 (1,0)=1", {.base = 0}},
      {"out.a", "% asym signed\n1 2 -1\n2 1\n", "out.a:3: error: the first line has 3 fields"},
      {"out.a", "% sym is short for symmetric\n0 1\n", "2x2 (0,1)=1"},
  });
}

TEST(Tns, ReadsAMatrix) {
  expect_matrices({
      {"a.tns", "# ratings\n1 2 2.5\n3 1 4\n", "3x2 (0,1)=2.5 (2,0)=4"},
      {"a.tns", "1 1 1082040961\n1 2 1082155839\n", "1x2 (0,0)=1082040961 (0,1)=1082155839"},
      {"a.tns", "2 1\n4 5\n1 2 2.5\n", "4x5 (0,1)=2.5"},
      {"a.tns", "1 2\n", "a.tns:1: error: an entry is 2 ids and a value"},
      {"a.tns", "1 2\n", "1x2 (0,1)=1", {.columns = {"0", "1"}}},
      {"a.tns", "1 2 3 4\n", "a.tns: error: the file's tensor has 3 axes, but 2 are needed"},
      {"a.tns", "2 1\n4 5\n1 6 2.5\n", "a.tns:3: error: the id 6 is too large for axis 1"},
      {"a.tns", "0 2 3\n", "a.tns:1: error: the source is 0, but ids start from 1"},
  });
}

TEST(DenseText, ReadsVectorsAndMatrices) {
  const std::string matrix = "f64[2][2] 1 2.5 3 -4";
  expect_arrays({
      {"a.csv", "1\n10\n\n1e2", "f64[3] 1 10 100"},
      {"a.txt", "# from NumPy\n1.0e+00 2.5e+00\n 3 \t-4\n", matrix},
      {"a.csv", "\"a\";\"b\"\r\n1;2.5;\r\n;;\r\n3;-4\r\n", matrix},
      {"a.csv", ",0,1\n0,1,2.5\n1,3,-4\n", matrix},
      {"a.csv", "\"\",\"V1\",\"V2\"\n\"x\",1,2.5\n\"y\",3,-4\n", matrix},
      {"a.csv", "b,city,a\n2.5,Oslo,1\n-4,,3\n", matrix, {.columns = {"a", "b"}}},
      {"a.txt", "Prices\nNet price\n1\n2\n", "f64[2] 1 2"},
      {"a.txt", "Net price\n1\n2\n", "f64[2] 1 2"},
      {"a.csv", "True\nfalse\n", "bool[2] 1 0", {.type = boolean}},
      {"a.csv", "9007199254740993\n", "i64[1] 9007199254740993", {.type = i64}},
      {"a.csv", "0,1\n0.5,1.5\n", "f64[2][2] 0 1 0.5 1.5", {}, "like a heading from pandas"},
      {"a.csv", "NA\n1\n", "a.csv:1: error: a value is 'NA'"},
      {"a.csv", "−5\n1\n", "a.csv:1: error: a value is '−5'"},
      {"a.csv", "１．５\n1\n", "a.csv:1: error: a value is '１．５'"},
      {"a.csv", "5kg\n1\n", "a.csv:1: error: a value is '5kg'"},
      {"a.csv", "x,city\n1,Oslo\n", "a.csv:2: error: a value under 'city' (which the option columns"},
      {"a.txt", "\t0\t1\n\t2\t3\n", "f64[2][2] 0 1 2 3"},
      {"a.csv", "$5\n1\n", "a.csv:1: error: a value is '$5'"},
      {"a.csv", "1\n\"\"\n2\n", "a.csv:2: error: the value is missing"},
      {"a.csv", "1,2,3\n4,,6\n", "a.csv:2: error: a value is missing"},
      {"a.csv", "1,2\n3\n", "a.csv:2: error: the first line has 2 fields, but this one has 1"},
      {"a.csv", "1\n2.5\n", "a.csv:2: error: the value 2.5 does not fit i32", {.type = i32}},
      {"a.csv", "a,b\n", "a.csv:1: error: the file holds no numbers"},
      {"a.tns", "1 2 3\n", "a.tns: error: this is a sparse tensor"},
  });
}

TEST(Tables, KeepTheLettersOfUtf16) {
  const std::u16string text = u"\uFEFFgröße,𝑥\r\n1,2\r\n";
  const std::string little(reinterpret_cast<const char*>(text.data()), 2 * text.size());
  std::string big = little;
  for (size_t at = 0; at < big.size(); at += 2) std::swap(big[at], big[at + 1]);
  expect_arrays({
      {"a.csv", little, "f64[1][2] 2 1", {.columns = {"𝑥", "größe"}}},
      {"a.csv", big, "f64[1][2] 2 1", {.columns = {"𝑥", "größe"}}},
      {"a.csv",
       little,
       "a.csv:1: error: there is no column 'x'; the heading has 'größe', '𝑥'",
       {.columns = {"x"}}},
      {"a.csv", little + "3", "a.csv: error: the UTF-16 text is damaged or cut short"},
      {"a.csv", little + "\0\xdc"s + little, "a.csv: error: the UTF-16 text is damaged or cut short"},
  });
}

TEST(Tables, NameTheFormatsThatAreNotRead) {
  std::string mesh = "3000 6000\n";
  for (int vertex = 0; vertex < 3000; ++vertex) mesh += "1 20 300 3000\n";
  const std::vector<Case> cases = {
      {"a", "+1 1:0.7 3:1\n-1 2:0.5\n", "a: error: this looks like the LIBSVM"},
      {"a", "1,3 qid:7 2:0.5\n", "a: error: this looks like the LIBSVM"},
      {"a", "A title, 1985   KEY\n 3 1 1 1\nrsa 2 2 2 0\n(3I2) (2I2) (2E9.1)\n 1 2 3\n",
       "a: error: this looks like the Rutherford-Boeing"},
      {"a", "% a path\n4 2\n2\n1 3\n2\n\n", "a: error: this looks like the METIS"},
      {"a", "3 2 001\n2 7\n1 7 3 9\n2 9\n", "a: error: this looks like the METIS"},
      {"a", mesh, "a: error: this looks like the METIS"},
      {"a.graph", "3 3\n2 3\n1 3\n1 2\n", "a.graph: error: this looks like the METIS"},
      {"a", "c roads\np sp 2 1\na 1 2 7\n", "a: error: this looks like the DIMACS"},
      {"a", "*Vertices 2\n1 \"a\"\n2 \"b\"\n*Edges\n1 2\n", "a: error: this looks like Pajek's"},
      {"a", "graph [\n  node [\n    id 0\n", "a: error: this looks like the GML"},
  };
  expect_matrices(cases);
  expect_arrays(cases);
  expect_matrices({{"a.graph", "0 1\n1 0\n", "2x2 (0,1)=1 (1,0)=1"}});
}

}  // namespace
}  // namespace sparloom::io
